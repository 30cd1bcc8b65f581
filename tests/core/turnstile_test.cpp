#include "core/turnstile.hpp"

#include <optional>
#include <stdexcept>

#include <gtest/gtest.h>

namespace impasto {
namespace {

TEST(Turnstile, HoldsBackThoseBeyondItsWidthAndForgetsThoseWhoGiveUp) {
  const auto give_up = [] { throw std::runtime_error("it had to wait"); };
  Turnstile turnstile(2);
  std::optional<Turnstile::Turn> first(std::in_place, turnstile, give_up);
  const Turnstile::Turn second(turnstile, give_up);
  EXPECT_THROW(Turnstile::Turn(turnstile, give_up), std::runtime_error);

  const Turnstile::Turn third(turnstile, [&] { first.reset(); });
  EXPECT_FALSE(first);
}

}  // namespace
}  // namespace impasto
