#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include <gtest/gtest.h>

#include "impasto/error.hpp"

namespace impasto::test {

/// Passes when `action` throws a one-line Error that holds each of `phrases`.
template <typename Action>
testing::AssertionResult refuses(Action&& action, std::initializer_list<std::string_view> phrases) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.find('\n') != std::string_view::npos)
      return testing::AssertionFailure() << "several lines: " << message;
    for (const std::string_view phrase : phrases) {
      if (message.find(phrase) == std::string_view::npos) {
        return testing::AssertionFailure() << "no \"" << phrase << "\" in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace impasto::test
