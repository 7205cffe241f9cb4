// Tap tables in host memory.
#pragma once

#include <deque>
#include <memory>

#include "kernels/common/cpu.h"
#include "kernels/resize/taps/table.h"

namespace indexops::resize {

template <class Real>
class HostTable {
 public:
  // Recent tables are remembered per thread: a call with few rows would otherwise spend most of its time on them.
  static std::shared_ptr<const HostTable> of(const AxisMap& map) {
    constexpr size_t kMaxRememberedBytes = 16 << 20;  // in all
    constexpr size_t kRememberedTables = 24;          // three axes, forward and backward, of four calls
    thread_local std::deque<std::shared_ptr<const HostTable>> recent;
    for (const auto& table : recent) {
      if (table->map_.key() == map.key()) return table;
    }
    auto table = std::make_shared<const HostTable>(map);
    if (TapTable<Real>::bytes(map) > kMaxRememberedBytes) return table;
    recent.push_front(table);
    size_t count = 0, bytes = 0;
    while (count < std::min(recent.size(), kRememberedTables) &&
           (bytes += TapTable<Real>::bytes(recent[count]->map_)) <= kMaxRememberedBytes)
      ++count;
    recent.resize(count);
    return table;
  }

  explicit HostTable(const AxisMap& map)
      : map_(map),
        memory_(new char[TapTable<Real>::bytes(map)]),
        table_(TapTable<Real>::at(memory_.get(), map, TapTable<Real>::Order::kByTarget)) {
    constexpr int64_t kGrain = 512;
    cpu::parallel_for(map.target_size(), kGrain, [&](int64_t begin, int64_t end) {
      // A transposed window is found from the one before it, which spares a search for each.
      const Window start = map.window(begin);
      for (int target = begin, first = start.first, last = start.end(); target < end; ++target) {
        while (map.transposed && first < map.rule.output_size && map.rule.window(first).end() <= target) ++first;
        while (map.transposed && last < map.rule.output_size && map.rule.window(last).first <= target) ++last;
        table_.write_window(target, map.transposed ? Window{first, last - first} : map.window(target));
      }
    });
    cpu::parallel_for(map.rule.output_size, kGrain, [&](int64_t begin, int64_t end) {
      for (int output = begin; output < end; ++output) table_.template write_weights<true>(map, output);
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
