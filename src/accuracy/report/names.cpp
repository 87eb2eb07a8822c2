#include "plumb/accuracy.h"

namespace plumb {

std::string_view to_string(CheckVerdict verdict) {
  switch (verdict) {
    case CheckVerdict::Passed: return "passed";
    case CheckVerdict::Failed: return "failed";
    case CheckVerdict::Inconclusive: break;
  }
  return "inconclusive";
}

std::string_view to_string(InconclusiveCause cause) {
  switch (cause) {
    case InconclusiveCause::EmptyOutput: return "empty_output";
    case InconclusiveCause::HighFloor: return "high_floor";
    case InconclusiveCause::LargeError: break;
  }
  return "large_error";
}

}  // namespace plumb
