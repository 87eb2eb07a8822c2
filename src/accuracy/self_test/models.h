#pragma once

#include <string_view>
#include <vector>

#include "plumb/model.h"

namespace plumb::accuracy {

struct SelfTestModel {
  std::string_view name;
  Model model;
};

/// Models with seeded weights. Their sizes fill no tile evenly, and are large enough for the matrix
/// kernels to be chosen.
std::vector<SelfTestModel> self_test_models();

}  // namespace plumb::accuracy
