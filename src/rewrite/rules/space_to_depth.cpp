#include "core/fail.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"
#include "rewrite/subpixel.h"

namespace plumb::rewrite {
namespace {

Match space_to_depth(Node& root, const Site& site) {
  const ir::Conv* conv = dense_conv(root);
  const int64_t alignment = site.target.matrix_alignment;
  if (!conv || !gains_from_phases(conv->window, root.inputs[1], alignment)) return {};
  if (may_have_nans_hidden(root)) return {};

  const ir::Window& window = conv->window;
  const int64_t channels = root.inputs[1]->dims()[1].constant();
  const int64_t packed =
      channels_per_phase(channels, window.strides, alignment) * element_count(window.strides);
  const Shape kernel = kernel_in_strides(window);
  const auto build = [=, &root](Builder& b) {
    return b.add(ir::Conv{plain_window(kernel)},
                 phases_as_channels(b, root.inputs, window, root.output()->dims(), alignment));
  };
  return replace_root({}, build,
                      fmt::format("{} on {} channels", plumb::to_string(kernel), packed));
}

}  // namespace

extern const Rule kSpaceToDepth{
    {"space-to-depth", false,
     "Turns the phases of a few-channel convolution's stride into input channels."},
    Stage::Restructure,
    space_to_depth};

}  // namespace plumb::rewrite
