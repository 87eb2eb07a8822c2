#pragma once

#include <map>

#include "accuracy/auto/ladder.h"
#include "accuracy/auto/trials.h"

namespace plumb::accuracy {

/// The part of a search that quantises. It adds each format, and then mixes of them, to the trials.
class Mixing {
 public:
  /// `floats` is the model's fastest engine of floats that meets the bound. All that is not
  /// quantised keeps its options.
  Mixing(const Candidate& floats, const std::vector<quantization::Format>& formats,
         int64_t block_size, std::span<const Batch> searched, Trials& trials,
         const Monitor& monitor);

  /// Looks for a mix that meets the bound and is faster than `best`, if the times leave room.
  void improve_on(const Candidate& best);
  /// Looks for one with half the damage of `failed`, and rules out those in between.
  void retreat_from(const Candidate& failed);

  /// What each layer has in the chosen engine, and why.
  std::vector<LayerPrecision> describe(const Candidate& chosen) const;
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  using Format = quantization::Format;
  using Mix = quantization::Mix;

  Candidate& add(std::string name, const Mix& mix);
  void add_throughout(Format format);
  std::string name_of(const Mix& mix) const;

  /// 0 if the difference might be noise.
  double saving(Format format, size_t group) const;
  std::optional<Format> fastest_format(size_t group) const;
  double time_of(const Mix& mix) const;
  double damage_of(const Mix& mix) const;

  void measure_damage(Format format);
  const std::vector<Rung>& ladder();
  bool rung_meets(size_t rung);
  /// Bisects for the highest rung, up to `top`, that meets the bound.
  void climb(size_t top);

  std::string reason_for(std::optional<Format> format, size_t group) const;

  Engine floats_;
  std::span<const Batch> searched_;
  Trials& trials_;
  const Monitor& monitor_;
  quantization::Mixer mixer_;
  /// These three are by group.
  std::vector<double> float_times_;
  std::map<Format, std::vector<double>> times_;
  std::map<Format, std::vector<LayerLoss>> losses_;
  std::vector<Rung> ladder_;
  std::vector<std::string> notes_;
};

}  // namespace plumb::accuracy
