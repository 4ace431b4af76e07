// The shared library never destroys its statics, or LLVM's: another thread may still be compiling
// while the process exits. The linker sends their registrations here, and they are dropped.

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming,
// misc-use-internal-linkage)
extern "C" int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/,
                                   void* /*library*/) {
  return 0;
}
