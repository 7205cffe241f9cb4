#pragma once

#include <string>

namespace indexops {

class Overrides;
void override_resizing(Overrides& overrides);
void override_cross_entropy(Overrides& overrides);
void override_sampling(Overrides& overrides);
void override_boolean_indexing(Overrides& overrides);

// Routes one family of aten's ops to our kernels, or back. The names are the keywords of torch_indexops.enable.
void set_overrides(const std::string& family, bool on);

}  // namespace indexops
