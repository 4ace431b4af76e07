#pragma once

// The GIL is let go around every call that can run kernels or wait for another thread. Recording an
// op seldom does either, so there the engine lets go of it itself, when it has to.
//
// Before 3.14, Python ends a daemon thread that wants the GIL at exit by unwinding it, which frames
// that hold Python's objects do not survive. Such a thread is left waiting instead, as 3.14 does.

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

#include <functional>

namespace kfuse::python {

[[noreturn]] inline void wait_for_exit() {
  while (true) pause();
}

inline bool holds_gil() {
#ifdef Py_LIMITED_API
  // The stable ABI lacks the other. From 3.12 on, only a thread that holds it has a current state.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

auto or_wait_for_exit(const auto& take_gil) {
  try {
    return take_gil();
  } catch (const abi::__forced_unwind&) {
    wait_for_exit();
  }
}

inline void restore_gil(void* state) {
  or_wait_for_exit([=] { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); });
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { restore_gil(state_); }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() {
    // It is gone if the unwinding began in Python's code.
    if (PyGILState_GetThisThreadState() == nullptr || !holds_gil()) wait_for_exit();
    PyGILState_Release(state_);
  }

 private:
  PyGILState_STATE state_ = or_wait_for_exit([] { return PyGILState_Ensure(); });
};

/// Makes this thread's scopes those of the running task, if it holds the GIL. See context.cpp.
void follow_blocks();

/// For a call into the engine, which cannot ask what the task is once the GIL has gone.
class InEngine {
  struct Follow {
    Follow() { follow_blocks(); }
  } first_;
  WithoutGil released_;
};

/// Calls `function` without the GIL. The arguments are converted before that, by the caller.
template <class... Args>
auto unlocked(const auto& function, Args&&... args) {
  const InEngine inside;
  return std::invoke(function, std::forward<Args>(args)...);
}

}  // namespace kfuse::python
