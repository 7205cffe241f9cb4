#include "switch/switch.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/masked_fill_ops.h>
#include <ATen/ops/nonzero_ops.h>
#include <ATen/ops/nonzero_static_ops.h>
#include <ATen/ops/pixel_shuffle_ops.h>
#include <ATen/ops/pixel_unshuffle_ops.h>
#include <ATen/ops/tril_ops.h>
#include <ATen/ops/triu_ops.h>

#include "ops/masked_fill.h"
#include "ops/nonzero.h"
#include "ops/pixel_shuffle.h"
#include "ops/triangle.h"
#include "torch_private/overrides.h"

namespace indexops {
namespace {

template <auto Op>
constexpr auto kAsIs = [](auto&... arguments) -> Tensor { return Op(arguments...); };

void override_indexing(Overrides& overrides) {
  namespace aten = at::_ops;
  overrides.add<aten::masked_fill_Scalar>(kAsIs<masked_fill>);
  overrides.add<aten::masked_fill_Tensor>(kAsIs<masked_fill_tensor>);
  overrides.add<aten::masked_fill__Scalar>(kAsIs<masked_fill_>);
  overrides.add<aten::masked_fill__Tensor>(kAsIs<masked_fill_tensor_>);
  overrides.add<aten::triu>(kAsIs<triangle<Triangle::kUpper>>);
  overrides.add<aten::tril>(kAsIs<triangle<Triangle::kLower>>);
  overrides.add<aten::triu_>(kAsIs<triangle_<Triangle::kUpper>>);
  overrides.add<aten::tril_>(kAsIs<triangle_<Triangle::kLower>>);
  overrides.add<aten::pixel_shuffle>(kAsIs<pixel_shuffle>);
  overrides.add<aten::pixel_unshuffle>(kAsIs<pixel_unshuffle>);
  overrides.add<aten::nonzero>(kAsIs<find_nonzero>);
  overrides.add<aten::nonzero_out>(kAsIs<find_nonzero_out>);
  overrides.add<aten::nonzero_static>(kAsIs<nonzero_static>);
}

// The dispatcher warns when a kernel is displaced, which here is the point.
class DropOverrideWarning final : public c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    if (warning.msg().find("Overriding a previously registered kernel") == std::string::npos)
      next_->process(warning);
  }
  c10::WarningHandler* next_ = c10::WarningUtils::get_warning_handler();
};

}  // namespace

void set_overrides(bool on) {
  static std::unique_ptr<Overrides> active;
  active.reset();
  if (!on) return;
  DropOverrideWarning handler;
  const c10::WarningUtils::WarningHandlerGuard quietly(&handler);
  auto overrides = std::make_unique<Overrides>();
  override_resizing(*overrides);
  override_indexing(*overrides);
  active = std::move(overrides);
}

}  // namespace indexops
