#pragma once

#include "runtime/engine/engine_state.h"
#include "runtime/engine/widening.h"

/// What the user is told of an overflow of fp16. An engine gives each warning once, whichever of
/// its contexts meets it.
namespace plumb::runtime {

/// After a call whose `first` step overflowed in `variant`, and which then ran well with `cure`.
void report_recovery(EngineState& engine, const Variant& variant, const WatchedStep& first,
                     const Globs& cure);

enum class CallKind : uint8_t {
  Waited,
  Queued,
  Widened,  ///< It was run again with all that can be in fp32.
};

/// For results that the overflow has spoilt. Throws InputError if that is the `policy`.
void report_overflow(EngineState& engine, OverflowPolicy policy, CallKind call,
                     const Variant& variant, const WatchedSteps& overflowed);

/// The same for an input that is given in a wider type than the fp16 that the model declares.
void report_input_overflow(EngineState& engine, OverflowPolicy policy, const std::string& name,
                           const Tensor& given, const Tensor& converted);

}  // namespace plumb::runtime
