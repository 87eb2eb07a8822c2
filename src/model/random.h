#pragma once

#include <bit>
#include <cstdint>

#include "model/graph.h"

/// Which numbers a random node draws, which ONNX leaves open. The generator is SplitMix64, used as
/// a function of a counter: element i of a node's result is made from the bits
///
///   mix((key + stream_of(node) + i) * kGoldenGamma)
///
/// The key is key_of_call() in the main graph, and mix(outer key + trip + 1) in a subgraph, where
/// the trip of an If's branch is 0.
namespace plumb::model::random {

inline constexpr uint64_t kGoldenGamma = 0x9E3779B97F4A7C15;
inline constexpr uint64_t kFirstMultiplier = 0xBF58476D1CE4E5B9;
inline constexpr uint64_t kSecondMultiplier = 0x94D049BB133111EB;

constexpr uint64_t mix(uint64_t z) {
  z = (z ^ (z >> 30)) * kFirstMultiplier;
  z = (z ^ (z >> 27)) * kSecondMultiplier;
  return z ^ (z >> 31);
}

/// 0 for the first call with the seed 0.
constexpr uint64_t key_of_call(uint64_t seed, uint64_t call) { return mix(mix(seed) + call); }

/// From the node's own seed if it has one, and else from its label, which stays the same in an
/// engine file and in any part that is cut from the model.
inline uint64_t stream_of(const Node& node) {
  if (const auto seed = node.attributes.find("seed"); seed != node.attributes.end()) {
    const auto* whole = std::get_if<int64_t>(&seed->second);
    return mix(kGoldenGamma + (whole ? static_cast<uint64_t>(*whole)
                                     : std::bit_cast<uint32_t>(node.get<float>("seed"))));
  }
  uint64_t hash = 0;
  for (const char letter : node.label) hash = mix(hash + static_cast<unsigned char>(letter));
  return hash;
}

}  // namespace plumb::model::random
