// Tap tables in host memory.
#pragma once

#include <array>
#include <memory>

#include "kernels/common/cpu.h"
#include "kernels/resize/taps/table.h"

namespace indexops::resize {

template <class Real>
class HostTable {
 public:
  // Small tables are remembered per thread: a small call would otherwise spend most of its time on them.
  static std::shared_ptr<const HostTable> of(const AxisMap& map) {
    constexpr size_t kMaxRememberedBytes = 512 << 10;
    constexpr size_t kRememberedTables = 24;  // three axes, forward and backward, of four calls
    thread_local std::array<std::shared_ptr<const HostTable>, kRememberedTables> recent;
    thread_local size_t oldest = 0;
    for (const auto& table : recent) {
      if (table && table->map_.key() == map.key()) return table;
    }
    auto table = std::make_shared<const HostTable>(map);
    if (TapTable<Real>::bytes(map) <= kMaxRememberedBytes) recent[oldest++ % recent.size()] = table;
    return table;
  }

  explicit HostTable(const AxisMap& map)
      : map_(map),
        memory_(new char[TapTable<Real>::bytes(map)]),
        table_(TapTable<Real>::at(memory_.get(), map, TapTable<Real>::Order::kByTarget)) {
    constexpr int64_t kGrain = 512;
    cpu::parallel_for(map.target_size(), kGrain, [&](int64_t begin, int64_t end) {
      for (int target = begin; target < end; ++target) table_.write_window(map, target);
    });
    cpu::parallel_for(map.rule.output_size, kGrain, [&](int64_t begin, int64_t end) {
      for (int output = begin; output < end; ++output) table_.write_weights(map, output);
    });
  }

  const TapTable<Real>& table() const { return table_; }
  Window window(int target) const { return table_.windows[target]; }
  int divisor(int target) const { return table_.divisor(window(target).count); }
  const Real* weights(int target) const { return &table_.weight(target, 0); }

  Window covered_by(int first_target, int targets) const {
    return hull(window(first_target), window(first_target + targets - 1));
  }

 private:
  AxisMap map_;
  std::unique_ptr<char[]> memory_;
  TapTable<Real> table_;
};

}  // namespace indexops::resize
