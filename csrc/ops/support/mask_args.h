// From tensors to the kernels that scan a mask.
#pragma once

#include "kernels/mask/move.h"
#include "ops/support/device.h"

namespace indexops {

// The shape to which both broadcast. It also checks the mask's device.
c10::SymDimVector broadcast_shape(const char* op, const Tensor& input, const Tensor& mask);
void check_mask_device(const char* op, const Tensor& input, const Tensor& mask);

// An input as the scan reads it.
class ScanInput {
 public:
  explicit ScanInput(const Tensor& input) : ScanInput(input, input.sizes(), 0) {}
  // Broadcast to `sizes`, with its axes from `first_axis` on. Those beyond the end are left out.
  ScanInput(const Tensor& input, at::IntArrayRef sizes, int64_t first_axis);

  operator const mask::Input&() const { return description_; }

 private:
  Tensor tensor_;
  mask::Input description_;
};

// What a mask selects from tensors of one shape. The last axes along which it is the same make a row, and are not
// scanned.
class Selection {
 public:
  using Kind = mask::Move::Kind;

  // The axes of the mask are those of `shape` from `first_axis` on.
  Selection(const Tensor& mask, at::IntArrayRef shape, int64_t first_axis);

  // The size of a hit: its elements, and its positions along the axes up to the mask's last.
  int64_t row_elements() const { return row_elements_; }
  int64_t row_positions() const { return row_positions_; }

  // `spread` broadcasts to the shape, and `packed` to `packed_shape`. All must outlive the move.
  mask::Move describe(Kind kind, const Tensor& spread, const Tensor& packed, at::IntArrayRef packed_shape,
                      const Tensor& target = {}) const;

  // Waits for the number of hits, and then does plan(hits).
  void count_and_move(const char* op, c10::function_ref<mask::Move(int64_t)> plan) const;
  // Never waits for the device.
  void move(const char* op, const mask::Move& move) const;

 private:
  at::Device device_;
  at::IntArrayRef shape_;
  int64_t scanned_axes_, row_elements_, row_positions_;
  ScanInput input_;
};

}  // namespace indexops
