#pragma once

#include <span>

#include "triton/model.h"
#include "triton/request.h"

namespace plumb::triton {

/// One context of a model's engine. Triton calls it from one thread at a time.
class Instance {
 public:
  Instance(api::Instance* instance, ServedModel& model);

  /// Answers and releases every request.
  void execute(std::span<api::Request*> requests);

 private:
  using Batch = std::span<Request* const>;

  void answer(Batch batch);
  void compute(Batch batch, Timing& timing);
  void respond(Batch batch, Timing& timing);

  void set_input(Batch batch, size_t index);
  void gather(const std::vector<Buffer>& pieces, std::byte* to);
  void bind_outputs(Request& request);
  void require_rows(Batch batch);
  void copy_outputs(Request& request, std::optional<int64_t> first_row);
  void copy(const Buffer& to, const Buffer& from);

  PlumbContext* context() const { return context_.get(); }

  api::Instance* instance_;
  bool is_batched_;
  const PlumbEngine* engine_;
  int gpu_;
  Signature signature_;
  Owned<PlumbContext, plumb_context_destroy> context_;
  Batch running_;
  std::vector<std::byte> staging_;
};

}  // namespace plumb::triton
