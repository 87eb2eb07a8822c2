#include "accuracy/auto/ladder.h"

#include <cmath>

namespace plumb::accuracy {

std::vector<Rung> make_ladder(const std::vector<std::vector<FormatEffect>>& effects) {
  std::vector<Rung> ladder{{quantization::Mix(effects.size())}};
  std::vector<FormatEffect> taken(effects.size());
  while (true) {
    double least_price = HUGE_VAL;
    size_t group = 0;
    const FormatEffect* next = nullptr;
    for (size_t g = 0; g < effects.size(); ++g) {
      for (const FormatEffect& effect : effects[g]) {
        if (effect.saving <= taken[g].saving) continue;
        const double price = (effect.damage - taken[g].damage) / (effect.saving - taken[g].saving);
        if (price >= least_price) continue;
        least_price = price;
        group = g;
        next = &effect;
      }
    }
    if (!next) return ladder;
    Rung rung = ladder.back();
    rung.mix[group] = next->format;
    rung.saving += next->saving - taken[group].saving;
    rung.damage += next->damage - taken[group].damage;
    taken[group] = *next;
    ladder.push_back(std::move(rung));
  }
}

}  // namespace plumb::accuracy
