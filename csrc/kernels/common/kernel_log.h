// A record of the kernels that run, for torch_indexops.explain. It is shared by all threads, because autograd runs a
// backward pass on a thread of its own.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

namespace indexops {

class KernelLog {
 public:
  struct Entry {
    const char* kernel;
    int pack_bytes;  // of one access to the larger tensor
    int sum_bytes;   // 0 if the kernel only moves bits
  };
  struct Record {
    std::vector<Entry> entries;
    int64_t workspace_bytes = 0;
  };

  // Told of each kernel that its own thread is about to run.
  struct Listener {
    virtual void kernel_starts(const char* name) = 0;
  };
  static inline thread_local Listener* listener = nullptr;

  static void start() {
    const std::lock_guard<std::mutex> lock(mutex_);
    record_ = {};
    recording_ = true;
  }

  static Record stop() {
    const std::lock_guard<std::mutex> lock(mutex_);
    recording_ = false;
    return std::exchange(record_, {});
  }

  static void record(const char* kernel, int pack_bytes, int sum_bytes = 0) {
    if (listener) listener->kernel_starts(kernel);
    if (!recording_.load(std::memory_order_relaxed)) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    record_.entries.push_back({kernel, pack_bytes, sum_bytes});
  }

  static void record_workspace(int64_t bytes) {
    if (!recording_.load(std::memory_order_relaxed)) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    record_.workspace_bytes += bytes;
  }

 private:
  static inline std::atomic<bool> recording_{false};
  static inline std::mutex mutex_;
  static Record record_;
};

inline KernelLog::Record KernelLog::record_;

}  // namespace indexops
