#pragma once

#include <atomic>
#include <map>
#include <span>
#include <tuple>

#include "backend/cuda/device/driver.h"

namespace plumb::backend::cuda {

/// A constant on the device, in one type and form.
struct Weight {
  Memory memory;
  size_t bytes = 0;
  ir::Constant constant;  ///< Keeps its identity from being reused.
};

/// Places constants on the device, each form of each once, for as long as someone holds it.
class Weights {
 public:
  struct Request {
    const plan::Buffer* buffer = nullptr;
    const PackedConstant* form = nullptr;  ///< Null for the elements as they are.
  };

  explicit Weights(const Context& context);

  /// One for each request. Those that are new share a few large allocations, since the driver
  /// rounds each one up, so they should be wanted for equally long.
  std::vector<std::shared_ptr<const Weight>> place(std::span<const Request> requests,
                                                   const Monitor& monitor);

  /// Safe across threads.
  uint64_t bytes() const { return *bytes_; }

 private:
  using Key = std::tuple<const void*, DType, std::string>;
  static Key key_of(const Request& request);
  std::vector<std::shared_ptr<const Weight>> place_together(std::span<const Request> requests);
  /// Into one allocation.
  std::vector<Memory> upload_together(std::span<const Tensor> values);

  Context context_;
  Owned<CUstream> stream_;
  std::map<Key, std::weak_ptr<const Weight>> placed_;
  /// By a digest of the bytes, because each variant of a model folds its constants anew.
  std::map<std::string, std::weak_ptr<const Weight>> by_content_;
  std::shared_ptr<std::atomic<uint64_t>> bytes_ = std::make_shared<std::atomic<uint64_t>>(0);
};

}  // namespace plumb::backend::cuda
