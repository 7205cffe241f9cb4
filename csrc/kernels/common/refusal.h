// Marks the errors that say "we do not take this call", thrown before anything is written. The switch hands
// such a call to PyTorch. Any other error is a fault, and reaches the user.
#pragma once

namespace indexops {

struct Refusal {};

template <class Error>
struct Refused final : Error, Refusal {
  using Error::Error;
};

}  // namespace indexops
