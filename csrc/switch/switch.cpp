#include "switch/switch.h"

#include <map>

#include "ops/ops.h"
#include "torch_private/aten_ops.h"
#include "torch_private/overrides.h"

namespace indexops {
namespace {

template <auto Op>
constexpr auto kAsIs = [](auto&... arguments) -> Tensor { return Op(arguments...); };

void override_fills(Overrides& overrides) {
  overrides.add<aten::masked_fill_Scalar>(kAsIs<masked_fill>);
  overrides.add<aten::masked_fill_Tensor>(kAsIs<masked_fill_tensor>);
  overrides.add<aten::masked_fill__Scalar>(kAsIs<masked_fill_>);
  overrides.add<aten::masked_fill__Tensor>(kAsIs<masked_fill_tensor_>);
}

void override_triangles(Overrides& overrides) {
  overrides.add<aten::triu>(kAsIs<triangle<Triangle::kUpper>>);
  overrides.add<aten::tril>(kAsIs<triangle<Triangle::kLower>>);
  overrides.add<aten::triu_>(kAsIs<triangle_<Triangle::kUpper>>);
  overrides.add<aten::tril_>(kAsIs<triangle_<Triangle::kLower>>);
  overrides.add<aten::triu_out>(kAsIs<triangle_out<Triangle::kUpper>>);
  overrides.add<aten::tril_out>(kAsIs<triangle_out<Triangle::kLower>>);
}

void override_shuffles(Overrides& overrides) {
  overrides.add<aten::pixel_shuffle>([](const Tensor& input, int64_t factor) {
    constexpr int kManyChannels = 16;  // of the result, which PyTorch's CPU kernel then transposes in vectors
    const bool has_wide_pixels = input.is_cpu() && input.dim() == 4 && factor > 1 &&
                                 input.size(1) / factor / factor >= kManyChannels &&
                                 input.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
    return has_wide_pixels ? decline("PyTorch is quicker on this shape") : indexops::pixel_shuffle(input, factor);
  });
  overrides.add<aten::pixel_unshuffle>(kAsIs<pixel_unshuffle>);
}

void override_nonzero(Overrides& overrides) {
  overrides.add<aten::nonzero>(kAsIs<find_nonzero>);
  overrides.add<aten::nonzero_out>(kAsIs<find_nonzero_out>);
  overrides.add<aten::nonzero_static>(kAsIs<nonzero_static>);
  overrides.add<aten::nonzero_static_out>([](const Tensor& input, const SymInt& size, int64_t fill_value, Tensor& out) {
    // PyTorch's CUDA kernel leaves an `out` that it had to resize transposed.
    const bool resizes = out.sym_sizes() != SymIntArrayRef({size, input.dim()});
    return input.is_cuda() && resizes ? decline("out= needs resizing")
                                      : nonzero_static_out(input, size, fill_value, out);
  });
}

}  // namespace

void set_overrides(const std::string& family, bool on) {
  // Never destroyed: they may hold another library's Python kernels, which must not be freed after Python exits.
  static auto* const families = [] {
    auto* all = new std::map<std::string, Overrides>;
    override_resizing((*all)["resize"]);
    override_cross_entropy((*all)["cross_entropy"]);
    override_sampling((*all)["grid_sample"]);
    override_fills((*all)["masked_fill"]);
    override_triangles((*all)["triangles"]);
    override_shuffles((*all)["pixel_shuffle"]);
    override_nonzero((*all)["nonzero"]);
    override_boolean_indexing((*all)["boolean_indexing"]);
    return all;
  }();
  families->at(family).turn(on);
}

}  // namespace indexops
