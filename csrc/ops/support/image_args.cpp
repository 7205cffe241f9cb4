#include "ops/support/image_args.h"

#include "ops/support/checks.h"
#include "ops/support/dtypes.h"

namespace indexops {
namespace {

using images::kMaxSide;

constexpr const char* kExpected = "resize_images: expected ";
constexpr std::pair<int64_t, int64_t> kNewestPillow{13, 0};

images::Filter filter_of(std::string_view mode) {
  if (mode == "bilinear") return images::Filter::kLinear;
  if (mode == "bicubic") return images::Filter::kCubic;
  if (mode == "lanczos") return images::Filter::kLanczos;
  if (mode == "nearest") return images::Filter::kNearest;
  INDEXOPS_CHECK_VALUE(mode == "box", kExpected, "mode 'bilinear', 'bicubic', 'lanczos', 'nearest' or 'box', got '",
                       mode, "'");
  return images::Filter::kBox;
}

// A value that is still a symbol is checked when the op runs, which spares the compiler a guard.
bool may_lie_in(const SymInt& value, int64_t least, const SymInt& most) {
  const auto known = value.maybe_as_int(), known_most = most.maybe_as_int();
  return !known || (*known >= least && (!known_most || *known <= *known_most));
}

bool are_sides(SymIntArrayRef sizes) {
  return std::all_of(sizes.begin(), sizes.end(), [](const SymInt& size) { return may_lie_in(size, 1, kMaxSide); });
}

// The first pass is rounded to uint8, so the order shows in the result.
bool is_height_first(std::pair<int64_t, int64_t> pillow, const images::Axis& rows, const images::Axis& columns) {
  const int lost_rows = rows.source_size - rows.resized_size, lost_columns = columns.source_size - columns.resized_size;
  if (lost_rows <= 0 || pillow < std::pair<int64_t, int64_t>{12, 2}) return false;
  return pillow.first >= 13 ? lost_rows > 2 * lost_columns : rows.source_size > int64_t{100} * columns.source_size;
}

// As torchvision has it: a half rounds to even, and padding has its odd pixel at the end.
int crop_origin(int size, int kept) {
  const int spare = size - kept;
  return spare / 2 + (spare % 4 == 3);
}

}  // namespace

ImageList::ImageList(at::TensorList tensors, SymIntArrayRef size, bool has_size_for_each, std::string_view mode,
                     OptionalSizes boxes, OptionalSizes center_crop, OptionalSizes flips,
                     at::OptionalIntArrayRef pillow_version)
    : tensors_(tensors),
      size_(size),
      boxes_(boxes.value_or(SymIntArrayRef())),
      center_crop_(center_crop.value_or(SymIntArrayRef())),
      flips_(flips.value_or(SymIntArrayRef())),
      has_size_for_each_(has_size_for_each),
      filter_(filter_of(mode)),
      pillow_version_(kNewestPillow) {
  INDEXOPS_CHECK_VALUE(!tensors.empty(), kExpected, "at least one image, got none");
  for (size_t index = 0; index < tensors.size(); ++index) check_tensor(index);
  const auto check_count = [&](const char* what, SymIntArrayRef values, int each) {
    INDEXOPS_CHECK_VALUE(count() * each == static_cast<int64_t>(values.size()), kExpected, what, " for each of ",
                         count(), " images, got ", static_cast<double>(values.size()) / each);
  };
  const auto check_size = [&](const char* name, SymIntArrayRef values) {
    INDEXOPS_CHECK_VALUE((values.size() == 1 || values.size() == 2) && are_sides(values), kExpected, name,
                         " to be one or two numbers from 1 to ", kMaxSide, ", got ", values);
  };
  has_size_for_each ? check_count("a size", size, 2) : check_size("size", size);
  if (center_crop) check_size("center_crop", center_crop_);
  if (flips) check_count("a flip", flips_, 1);
  if (boxes) check_count("a box", boxes_, 4);
  for (size_t index = 0; index < boxes_.size() / 4; ++index) check_box(index);
  if (pillow_version) {
    INDEXOPS_CHECK_VALUE(pillow_version->size() == 2, kExpected, "pillow_version to be (major, minor), got ",
                         *pillow_version);
    pillow_version_ = {(*pillow_version)[0], (*pillow_version)[1]};
  }
}

void ImageList::check_tensor(int64_t index) const {
  const Tensor& image = tensors_[index];
  INDEXOPS_CHECK_WITH(TypeError, image.scalar_type() == at::kByte, kExpected, "image ", index, " to be uint8, got ",
                      image.scalar_type());
  INDEXOPS_CHECK(image.device() == device(), kExpected, "image ", index, " to be on ", device(), " like image 0, got ",
                 image.device());
  INDEXOPS_CHECK_VALUE((image.dim() == 3 || is_stacked()) && are_sides(image.sym_sizes().slice(image.dim() - 2)) &&
                           may_lie_in(image.sym_size(-3), 0, kMaxSide),
                       kExpected, "image ", index, " to have shape (C, H, W), with sides from 1 to ", kMaxSide,
                       ", got ", image.sym_sizes());
}

void ImageList::check_box(int64_t index) const {
  const SymIntArrayRef box = boxes_.slice(4 * index, 4);
  for (const int axis : {0, 1}) {
    const SymInt side = tensor(index).sym_size(axis - 2);
    INDEXOPS_CHECK_VALUE(may_lie_in(box[axis], 0, kMaxSide) && may_lie_in(box[axis + 2], 1, side - box[axis]),
                         kExpected, "a box (top, left, height, width) inside image ", index, " of shape ",
                         tensor(index).sym_sizes().slice(is_stacked()), ", got ", box);
  }
}

ImageList::Size ImageList::source_size(int64_t index) const {
  if (boxes_.empty()) return {tensor(index).sym_size(-2), tensor(index).sym_size(-1)};
  return {boxes_[4 * index + 2], boxes_[4 * index + 3]};
}

ImageList::Size ImageList::resized_size(int64_t index) const {
  const size_t first = has_size_for_each_ ? 2 * index : 0;
  Size size;
  if (size_.size() > 1) {
    size = {size_[first], size_[first + 1]};
  } else {
    const auto [height, width] = source_size(index);
    const SymInt shorter = height.min(width);
    size = {size_[0] * height / shorter, size_[0] * width / shorter};
  }
  INDEXOPS_CHECK_VALUE(are_sides(size), kExpected, "to resize image ", index, " to sides from 1 to ", kMaxSide,
                       ", got ", SymIntArrayRef(size));
  return size;
}

std::array<SymInt, 3> ImageList::result_shape(int64_t index) const {
  const Size size = center_crop_.empty() ? resized_size(index) : Size{center_crop_.front(), center_crop_.back()};
  return {tensor(index).sym_size(-3), size[0], size[1]};
}

std::array<SymInt, 4> ImageList::batch_shape() const {
  const auto first = result_shape(0);
  for (size_t index = 1; index < std::max(tensors_.size(), boxes_.size() / 4); ++index) {
    const auto shape = result_shape(index);
    INDEXOPS_CHECK_VALUE(shape == first, kExpected, "image ", index, " to give shape ", SymIntArrayRef(first),
                         " like image 0, got ", SymIntArrayRef(shape),
                         shape[0] == first[0] ? "; pass center_crop, a (height, width) or a size for each image" : "");
  }
  return {count(), first[0], first[1], first[2]};
}

images::Image ImageList::describe(int64_t index, const Tensor& result) const {
  const auto strides_of = [](const Tensor& tensor) {
    const int64_t* const end = tensor.strides().end();
    return images::Strides{end[-3], end[-2], end[-1]};
  };
  const auto offset_in = [&](const Tensor& tensor) { return tensor.dim() == 4 ? index * tensor.stride(0) : 0; };
  const Size from = source_size(index), to = resized_size(index);
  const auto axis = [&](int which, bool flips) {
    const int source = from[which].expect_int(), resized = to[which].expect_int(), size = result.size(which - 2);
    return images::Axis{source == resized ? images::Filter::kNearest : filter_,
                        source,
                        resized,
                        crop_origin(resized, size),
                        size,
                        flips};
  };
  const Tensor& source = tensor(index);
  images::Image image{{source.const_data_ptr<uint8_t>() + offset_in(source),
                       static_cast<char*>(result.mutable_data_ptr()) + offset_in(result) * result.element_size(),
                       strides_of(source), strides_of(result), static_cast<int>(source.size(-3))},
                      axis(0, false),
                      axis(1, !flips_.empty() && flips_[index] != 0)};
  if (!boxes_.empty()) {
    image.source += boxes_[4 * index].expect_int() * image.source_strides.row +
                    boxes_[4 * index + 1].expect_int() * image.source_strides.pixel;
  }
  image.is_height_first = is_height_first(pillow_version_, image.rows, image.columns);
  return image;
}

Normalization::Normalization(const ImageList& list, OptionalReals mean, OptionalReals std,
                             std::optional<at::ScalarType> out_dtype)
    : means_(mean.value_or(at::ArrayRef<double>())),
      deviations_(std.value_or(at::ArrayRef<double>())),
      dtype_(out_dtype.value_or(mean ? at::kFloat : at::kByte)) {
  INDEXOPS_CHECK_VALUE(mean.has_value() == std.has_value(), kExpected, "both mean and std or neither, got only ",
                       mean ? "mean" : "std");
  INDEXOPS_CHECK_WITH(TypeError, element_type_of(dtype_) && !(mean && dtype_ == at::kByte), kExpected, "out_dtype ",
                      mean ? "" : "uint8, ", "float16, bfloat16, float32 or float64, got ", dtype_);
  if (!mean) return;
  for (const auto& [name, values] : {std::pair{"mean", means_}, std::pair{"std", deviations_}}) {
    for (size_t index = 0; values.size() != 1 && index < list.tensors().size(); ++index) {
      const SymInt channels = list.tensors()[index].sym_size(-3);
      INDEXOPS_CHECK_VALUE(channels == static_cast<int64_t>(values.size()), kExpected, "one ", name,
                           ", or one for each of the ", channels, " channels of image ", index, ", got ",
                           values.size());
    }
  }
  INDEXOPS_CHECK_VALUE(std::count(deviations_.begin(), deviations_.end(), 0) == 0, kExpected,
                       "a std without zeros, got ", deviations_);
}

}  // namespace indexops
