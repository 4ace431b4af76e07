#pragma once

#include <kfuse/error.hpp>

#include <cxxabi.h>

#include <exception>
#include <string>
#include <string_view>

namespace kfuse::jit {

/// Calls the host's code. Whatever it throws comes out as an Error with that nested in it.
/// UBSan is told that a forced unwinding has no object to refer to.
template <class Function>
__attribute__((no_sanitize("null"))) auto call_host(ErrorCode code, std::string_view who,
                                                    Function&& function) {
  try {
    return function();
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is being ended, and stopping that aborts.
  } catch (const std::exception& error) {
    std::throw_with_nested(
        Error(code, std::string(who) + ": the host's function threw: " + error.what()));
  } catch (...) {
    std::throw_with_nested(Error(code, std::string(who) + ": the host's function threw"));
  }
}

}  // namespace kfuse::jit
