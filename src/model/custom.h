#pragma once

#include "plumb/custom_operator.h"

namespace plumb::model {

/// A user's operator as one node uses it.
struct CustomBinding {
  CustomOperator op;
  CustomOperator::Attributes attributes;
};

}  // namespace plumb::model
