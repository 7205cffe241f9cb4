#pragma once

namespace indexops {

// Routes aten's ops to our kernels, or back.
void set_overrides(bool on);

}  // namespace indexops
