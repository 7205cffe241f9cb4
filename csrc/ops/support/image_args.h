// The arguments of resize_images, checked on symbolic sizes.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "kernels/images/images.h"
#include "ops/support/allocate.h"

namespace indexops {

using OptionalSizes = at::OptionalSymIntArrayRef;
using OptionalReals = std::optional<at::ArrayRef<double>>;

// Several (C, H, W) tensors or one (N, C, H, W), with what says where each pixel of the result comes from.
class ImageList {
 public:
  ImageList(at::TensorList tensors, SymIntArrayRef size, bool has_size_for_each, std::string_view mode,
            OptionalSizes boxes, OptionalSizes center_crop, OptionalSizes flips,
            at::OptionalIntArrayRef pillow_version);

  at::TensorList tensors() const { return tensors_; }
  at::Device device() const { return tensors_[0].device(); }

  std::array<SymInt, 3> result_shape(int64_t index) const;
  std::array<SymInt, 4> batch_shape() const;  // refuses results of different shapes

  // `result` is this image's own, or the batch.
  images::Image describe(int64_t index, const Tensor& result) const;

 private:
  using Size = std::array<SymInt, 2>;

  bool is_stacked() const { return tensors_.size() == 1 && tensors_[0].dim() == 4; }
  SymInt count() const { return is_stacked() ? tensors_[0].sym_size(0) : SymInt(tensors_.size()); }
  const Tensor& tensor(int64_t index) const { return tensors_[is_stacked() ? 0 : index]; }
  void check_tensor(int64_t index) const;
  void check_box(int64_t index) const;
  Size source_size(int64_t index) const;
  Size resized_size(int64_t index) const;

  at::TensorList tensors_;
  SymIntArrayRef size_, boxes_, center_crop_, flips_;
  bool has_size_for_each_;
  images::Filter filter_;
  std::pair<int64_t, int64_t> pillow_version_;
};

class Normalization {
 public:
  Normalization(const ImageList& list, OptionalReals mean, OptionalReals std, std::optional<at::ScalarType> out_dtype);

  at::ScalarType dtype() const { return dtype_; }
  bool is_given() const { return !means_.empty(); }
  int64_t channels() const { return std::max<size_t>({1, means_.size(), deviations_.size()}); }  // 1 stands for all
  double mean(int64_t channel) const { return means_[means_.size() == 1 ? 0 : channel]; }
  double deviation(int64_t channel) const { return deviations_[deviations_.size() == 1 ? 0 : channel]; }

 private:
  at::ArrayRef<double> means_, deviations_;
  at::ScalarType dtype_;
};

}  // namespace indexops
