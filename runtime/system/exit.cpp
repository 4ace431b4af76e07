// The shared library never destroys its statics, or LLVM's: another thread may still be compiling
// while the process exits. The linker sends their registrations here, and they are dropped.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/,
                                   void* /*library*/) {
  return 0;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
