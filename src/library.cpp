// libplumb's own source. All else in it comes from the layers.

// The linker sends here each static object that asks to be destroyed at exit, and none is. They are
// tables that hold only memory, and a thread that is still at work may be reading them.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/,
                                   void* /*module*/) {
  return 0;
}
