// Contexts, and the `with` blocks that enter them.
//
// Blocks belong to a task, in a context variable that _blocks.py keeps. Scopes belong to a thread.
// So before the engine looks at a thread's scopes, they are made to match the variable.

#include "python/src/bindings.hpp"

#include <atomic>
#include <map>
#include <thread>

namespace kfuse::python {
namespace {

/// A block has a scope on each thread that is following it, and they all end with the block.
struct Scopes {
  static inline std::atomic<int> alive = 0;

  explicit Scopes(const Context& entered) : context(entered) { ++alive; }
  Scopes(const Scopes&) = delete;
  Scopes& operator=(const Scopes&) = delete;
  ~Scopes() { --alive; }

  const Context& context;
  std::map<std::thread::id, Context::Scope> by_thread;
};

struct Block {
  nb::object context;
  std::shared_ptr<Scopes> scopes;  ///< Null once it has ended.
};

// These are guarded by the GIL.
nb::handle current_blocks;  // The variable's `get`.
bool is_following = false;

void match_scopes(const nb::tuple& blocks) {
  thread_local std::vector<std::weak_ptr<Scopes>> followed;
  const std::thread::id thread = std::this_thread::get_id();
  std::size_t matched = 0;
  const auto leave_the_rest = [&] {
    for (; followed.size() > matched; followed.pop_back()) {
      if (const auto scopes = followed.back().lock()) scopes->by_thread.erase(thread);
    }
  };
  for (const nb::handle block : blocks) {
    const std::shared_ptr<Scopes>& scopes = nb::inst_ptr<Block>(block)->scopes;
    if (!scopes) continue;
    if (matched == followed.size() || followed[matched].lock() != scopes) {
      leave_the_rest();
      scopes->by_thread.erase(thread);  // Left by a thread that has ended, and had this id.
      scopes->by_thread.try_emplace(thread, scopes->context);
      followed.push_back(scopes);
    }
    ++matched;
  }
  leave_the_rest();
}

nb::object in_blocks(const char* name) { return nb::module_::import_("kfuse._blocks").attr(name); }

}  // namespace

void follow_blocks() {
  // Making a scope comes back here.
  if (Scopes::alive.load(std::memory_order_relaxed) == 0 || !holds_gil() || is_following) return;
  const auto blocks = nb::steal<nb::tuple>(current_blocks().release());
  const auto finish = [](bool* flag) { *flag = false; };
  const std::unique_ptr<bool, decltype(finish)> guard(&(is_following = true), finish);
  match_scopes(blocks);
}

void bind_context(nb::module_& module) {
  nb::class_<HeldContext>(
      module, "Context",
      "A device, a stream and a list of pending ops. Inside `with`, this thread or task records "
      "into it.")
      .def_prop_ro("device", [](const HeldContext& self) { return self.value->device(); })
      .def_prop_ro(
          "stream", [](const HeldContext& self) { return number_of(self.value->stream()); },
          "The CUDA stream's handle, or 0.")
      .def_prop_ro(
          "pending_ops", [](const HeldContext& self) { return self.value->pending_ops(); },
          "Ops recorded here that have not run.")
      .def(
          "__eq__",
          [](const HeldContext& self, nb::handle other) {
            return nb::isinstance<HeldContext>(other) &&
                   *self.value == *nb::cast<const HeldContext&>(other).value;
          },
          "other"_a.none())
      .def("__hash__", [](const HeldContext& self) { return number_of(self.value->stream()); })
      .def("__enter__",
           [](nb::handle_t<HeldContext> self) {
             in_blocks("enter")(self);
             follow_blocks();
             return self;
           })
      .def("__exit__", [](nb::handle_t<HeldContext> self, const nb::args& /*exception*/) {
        in_blocks("leave")(self);
        follow_blocks();
      });
  nb::class_<Block>(module, "_Block")
      .def("__init__",
           [](Block* self, nb::handle_t<HeldContext> context) {
             const Context& entered = *nb::inst_ptr<HeldContext>(context)->value;
             new (self) Block{nb::borrow(context), std::make_shared<Scopes>(entered)};
           })
      .def_prop_ro("has_ended", [](const Block& self) { return !self.scopes; })
      .def("end",
           [](Block& self) {
             self.scopes.reset();
             self.context.reset();
           })
      .def_static("follow", [](const Function& get) { current_blocks = get.inc_ref(); });
}

}  // namespace kfuse::python
