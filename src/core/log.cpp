#include "core/log.h"

#include "plumb/cancel.h"
#include "plumb/error.h"

namespace plumb {

void poll(const Monitor& monitor) {
  if (monitor.cancelled && monitor.cancelled()) throw Cancelled("cancelled");
  CancelWhen::poll();
}

void report_progress(const Monitor& monitor, std::string_view stage, int64_t done, int64_t total) {
  if (monitor.progress) monitor.progress(stage, done, total);
  poll(monitor);
}

}  // namespace plumb
