#include "ops/support/call_report.h"

#include <ATen/record_function.h>
#include <c10/core/Event.h>

#include <chrono>
#include <deque>
#include <map>
#include <mutex>

#include "ops/support/device.h"

namespace indexops {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMaxReportRows = 10'000;  // a program may bring a new shape with every call

struct GpuInterval {
  c10::Event start{c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT}, end{c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT};
};

class Report {
 public:
  void add(ReportRow call, std::optional<GpuInterval> interval = {}) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (rows_.size() >= kMaxReportRows && !rows_.count({call.op, call.shape, call.reason})) call.shape = "others";
    ReportRow& row = rows_.try_emplace({call.op, call.shape, call.reason}, ReportRow{call.op, call.shape, call.reason})
                         .first->second;
    ++row.calls;
    row.seconds += call.seconds;
    if (!interval) return;
    while (!running_.empty() && running_.front().first.end.query()) finish_oldest();
    running_.emplace_back(std::move(*interval), &row);
  }

  std::vector<ReportRow> take() {
    const std::lock_guard<std::mutex> lock(mutex_);
    while (!running_.empty()) finish_oldest();
    std::vector<ReportRow> rows;
    for (auto& entry : std::exchange(rows_, {})) rows.push_back(std::move(entry.second));
    return rows;
  }

 private:
  void finish_oldest() {
    const auto [interval, row] = std::move(running_.front());
    running_.pop_front();
    interval.end.synchronize();
    row->seconds += interval.start.elapsedTime(interval.end) / 1e3;
  }

  std::mutex mutex_;
  std::map<std::array<std::string, 3>, ReportRow> rows_;
  std::deque<std::pair<GpuInterval, ReportRow*>> running_;
};

// Never freed: a call on another thread may still hold the last one.
std::atomic<Report*> current_report{nullptr};

c10::Stream current_stream(at::Device device) {
#ifdef INDEXOPS_WITH_CUDA
  return c10::cuda::getCurrentCUDAStream(device.index());
#else
  refuse_device(device);
#endif
}

}  // namespace

void set_reporting(bool on) { current_report = on ? new Report : nullptr; }
bool is_reporting() { return current_report.load(std::memory_order_relaxed); }

std::vector<ReportRow> take_report() {
  Report* const report = current_report;
  return report ? report->take() : std::vector<ReportRow>();
}

void report_declined(std::string op, std::string shape, std::string reason) {
  if (Report* const report = current_report) report->add({std::move(op), std::move(shape), std::move(reason)});
}

std::string describe_shape(const Tensor& tensor, SymIntArrayRef result_size) {
  return c10::str(tensor.device().type(), " ", c10::getDtypeNames(tensor.scalar_type()).first, " ",
                  c10::Join("x", tensor.sym_sizes()), result_size.empty() ? "" : " to ", c10::Join("x", result_size));
}

class ReportedCall::Observer final : public KernelLog::Listener {
 public:
  Observer(std::string_view op, const Tensor& input, SymIntArrayRef result_size) : device_(input.device()) {
    if (report_) {
      row_ = {std::string(op), describe_shape(input, result_size)};
      // Nothing runs while a graph is captured, so there is nothing to time.
      if (device_.is_cuda() && !is_capturing(device_)) interval_.emplace().start.record(current_stream(device_));
    }
    KernelLog::listener = this;
    start_ = Clock::now();
  }

  ~Observer() {
    KernelLog::listener = nullptr;
    if (!report_ || std::uncaught_exceptions() > exceptions_) return;
    if (device_.is_cpu()) row_.seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    try {
      if (interval_) interval_->end.record(current_stream(device_));
      report_->add(std::move(row_), std::move(interval_));
    } catch (const c10::Error&) {
      // A kernel has failed. The program's next CUDA call reports that, and a destructor must not.
    }
  }

  void kernel_starts(const char* name) override {
    if (range_.emplace(at::RecordScope::FUNCTION).isActive()) range_->before(name);
  }

 private:
  Report* const report_ = current_report;
  const int exceptions_ = std::uncaught_exceptions();
  const at::Device device_;
  ReportRow row_;
  Clock::time_point start_;
  std::optional<GpuInterval> interval_;
  std::optional<at::RecordFunction> range_;
};

ReportedCall::ReportedCall(std::string_view op, const Tensor& input, SymIntArrayRef result_size) {
  const bool has_listener = is_reporting() || at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);
  if (has_listener && !KernelLog::listener && !input.is_meta())
    observer_ = std::make_unique<Observer>(op, input, result_size);
}

ReportedCall::~ReportedCall() = default;

}  // namespace indexops
