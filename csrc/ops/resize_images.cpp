// A list of uint8 images to a batch or a list, by torchvision's steps on a Pillow image.
#include "kernels/common/cpu.h"
#include "kernels/images/images.h"
#include "ops/support/device.h"
#include "ops/support/image_args.h"
#include "ops/support/register.h"

namespace indexops {
namespace {

// Rounded after each step, as torchvision's ToTensor and Normalize are.
template <class T>
void fill_levels(T* table, const Normalization& normalization) {
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  for (int64_t channel = 0; channel < normalization.channels(); ++channel) {
    for (int level = 0; level < images::kLevels; ++level) {
      *table++ = !normalization.is_given()
                     ? Real(level)
                     : (Real(level) / 255 - Real(normalization.mean(channel))) / Real(normalization.deviation(channel));
    }
  }
}

void run(std::vector<images::Image> described, const Normalization& normalization, const Tensor& result) {
  if (described.empty()) return;
  const int element_bytes = result.element_size();
  const size_t entries = element_bytes == 1 ? 0 : normalization.channels() * images::kLevels;
  std::vector<double> table(entries);  // room for any dtype
  if (entries > 0) {
    cpu::with_storage(*element_type_of(result.scalar_type()), [&](auto sample) {
      fill_levels(reinterpret_cast<decltype(sample)*>(table.data()), normalization);
    });
  }
  const images::Levels levels{table.data(), element_bytes, entries > images::kLevels ? images::kLevels : 0};
  const images::Problem problem{std::move(described), levels, entries * element_bytes};
  run_on(result.device(), [&] { images::run_cpu(problem); }, [&](auto& call) { images::run_cuda(problem, call); });
}

Tensor resize_images(at::TensorList images, SymIntArrayRef size, std::string_view mode, OptionalSizes boxes,
                     OptionalSizes center_crop, OptionalSizes flips, OptionalReals mean, OptionalReals std,
                     std::optional<at::ScalarType> out_dtype, bool channels_last, at::OptionalIntArrayRef pillow) {
  const ImageList list(images, size, /*has_size_for_each=*/false, mode, boxes, center_crop, flips, pillow);
  const Normalization normalization(list, mean, std, out_dtype);
  const Tensor batch = allocate(list.batch_shape(), normalization.dtype(), list.device(),
                                channels_last ? Layout::kChannelsLast : Layout::kRowMajor);
  const ReportedCall reported("resize_images", batch);
  if (!needs_kernel(batch)) return batch;
  std::vector<images::Image> described;
  described.reserve(batch.size(0));
  for (int64_t index = 0; index < batch.size(0); ++index) described.push_back(list.describe(index, batch));
  run(std::move(described), normalization, batch);
  return batch;
}

std::vector<Tensor> resize_images_each(at::TensorList images, SymIntArrayRef sizes, std::string_view mode,
                                       OptionalSizes boxes, OptionalSizes center_crop, OptionalSizes flips,
                                       OptionalReals mean, OptionalReals std, std::optional<at::ScalarType> out_dtype,
                                       bool channels_last, at::OptionalIntArrayRef pillow) {
  const ImageList list(images, sizes, /*has_size_for_each=*/true, mode, boxes, center_crop, flips, pillow);
  const Normalization normalization(list, mean, std, out_dtype);
  std::vector<Tensor> results;
  std::vector<images::Image> described;
  for (int64_t index = 0; index < static_cast<int64_t>(sizes.size()) / 2; ++index) {
    results.push_back(allocate(list.result_shape(index), normalization.dtype(), list.device(),
                               channels_last ? Layout::kInterleaved : Layout::kRowMajor));
    if (needs_kernel(results.back())) described.push_back(list.describe(index, results.back()));
  }
  if (results.empty()) return results;
  const ReportedCall reported("resize_images", results[0]);
  run(std::move(described), normalization, results[0]);
  return results;
}

void register_image_kernels(torch::Library& m) {
  m.impl("resize_images", TORCH_FN(resize_images));
  m.impl("resize_images_each", TORCH_FN(resize_images_each));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(indexops, m) {
  const std::string options =
      "str mode='bilinear', SymInt[]? boxes=None, SymInt[]? center_crop=None, SymInt[]? flips=None, "
      "float[]? mean=None, float[]? std=None, ScalarType? out_dtype=None, bool channels_last=False, "
      "int[]? pillow_version=None";
  define(m, "resize_images(Tensor[] images, SymInt[] size, " + options + ") -> Tensor");
  define(m, "resize_images_each(Tensor[] images, SymInt[] sizes, " + options + ") -> Tensor[]");
  for (const char* name : {"resize_images", "resize_images_each"})
    m.impl(name, c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

INDEXOPS_REGISTER_KERNELS(register_image_kernels)

}  // namespace indexops
