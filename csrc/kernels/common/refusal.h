// Marks the errors that say "we do not take this call", thrown before anything is written. The switch hands such a call
// to PyTorch. Any other error is a fault, and reaches the user.
#pragma once

#include <stdexcept>
#include <type_traits>

namespace indexops {

struct Refusal {
  virtual const char* reason() const = 0;
};

template <class Error>
struct Refused final : Error, Refusal {
  using Error::Error;

  const char* reason() const override {
    if constexpr (std::is_base_of_v<std::runtime_error, Error>) {
      return this->what();
    } else {
      return this->what_without_backtrace();
    }
  }
};

}  // namespace indexops
