// What the ops tell torch_indexops.report() and torch.profiler. While neither listens, it costs two tests of a flag.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

namespace indexops {

struct ReportRow {
  std::string op, shape;
  std::string reason;  // why PyTorch took these calls; empty if we did
  int64_t calls = 0;
  double seconds = 0;
};

// Starts afresh, or stops. It never touches the old rows, so a forked process may call it.
void set_reporting(bool on);
bool is_reporting();

// The rows since the last call. It waits for the GPU.
std::vector<ReportRow> take_report();

void report_declined(std::string op, std::string shape, std::string reason);
std::string describe_shape(const at::Tensor& tensor, c10::SymIntArrayRef result_size = {});

// Lives for one call of an op. A call inside another counts as part of that, and one that throws not at all.
class ReportedCall {
 public:
  // `result_size` is for an op whose input does not determine it.
  ReportedCall(std::string_view op, const at::Tensor& input, c10::SymIntArrayRef result_size = {});
  ~ReportedCall();

 private:
  class Observer;
  std::unique_ptr<Observer> observer_;
};

}  // namespace indexops
