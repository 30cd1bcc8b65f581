#include "decode/noise_canvas.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace impasto {

Token noise_token(const Task& task, int position, uint32_t step) {
  const RandomKey key{task.seed, static_cast<uint32_t>(position), step, RandomPurpose::noise};
  return static_cast<Token>(to_range(random_word(key, 0), task.model->vocabulary));
}

EntropyBound::EntropyBound(const Config& generation_config) {
  constexpr std::string_view kKnown = "EntropyBoundSamplerConfig";
  const Config sampler = generation_config.child("sampler_config");
  if (sampler.text("_cls_name", kKnown) != kKnown) {
    sampler.refuse("_cls_name", "Impasto has only EntropyBoundSamplerConfig", ErrorKind::unsupported);
  }
  bound_ = sampler.positive("entropy_bound", 0.1F);
}

std::span<const int> EntropyBound::accept(std::span<const RowSummary> rows) {
  order_.resize(rows.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int i) { return std::pair(rows[i].entropy, i); });
  size_t count = 0;
  for (float sum = 0; count < order_.size() && sum <= bound_; ++count) sum += rows[order_[count]].entropy;
  return std::span(order_).first(count);
}

}  // namespace impasto
