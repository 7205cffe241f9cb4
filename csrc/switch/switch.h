#pragma once

namespace indexops {

// Routes aten's ops to our kernels, or back. No op may be running on another thread meanwhile.
void set_overrides(bool on);

}  // namespace indexops
