#pragma once

namespace indexops {

class Overrides;
void override_resizing(Overrides& overrides);

// Routes aten's ops to our kernels, or back.
void set_overrides(bool on);

}  // namespace indexops
