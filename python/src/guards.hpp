#pragma once

// Whether what a compiled function could reach is as it was. kfuse/_reach.py makes the guards.

#include "python/src/bindings.hpp"

namespace kfuse::python {

class Guards {
 public:
  enum class Check : std::uint8_t {
    item,       ///< `holder[key]`, or the check itself if there is none.
    attribute,  ///< `getattr(holder, key)`, likewise.
    contents,   ///< `tuple(holder)`.
    result,     ///< `holder()`.
  };

  /// Each is a tuple of a check, a holder, a key, the expected value and a name.
  explicit Guards(nb::tuple guards);

  /// The name of the first that does not hold, or None.
  [[nodiscard]] nb::object first_change() const;

  /// The cycle collector's slot. A guard often leads back to its function, through its globals.
  static int traverse(PyObject* self, visitproc visit, void* arg);

 private:
  /// Borrowed from `guards_`, since reading a tuple takes as long as a check.
  struct Guard {
    [[nodiscard]] bool holds() const;
    [[nodiscard]] bool has_contents() const;

    Check check;
    bool is_dict;
    PyObject* absent;
    PyObject* holder;
    PyObject* key;
    PyObject* expected;
    PyObject* name;
    std::vector<PyObject*> contents = {};
  };

  nb::tuple guards_;
  std::vector<Guard> unpacked_;
};

}  // namespace kfuse::python
