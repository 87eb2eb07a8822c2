#include "plumb/doctor.h"

namespace plumb {

std::string version() { return PLUMB_VERSION; }

}  // namespace plumb
