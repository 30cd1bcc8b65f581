#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "impasto/image.hpp"
#include "impasto/model.hpp"

namespace impasto::server {

/// What /metrics shows. Any thread may use it.
class Metrics {
 public:
  /// `route` must be one of the server's own, and outlive this.
  void count_request(std::string_view route, int status);
  void time_first_token(double seconds);
  void time_completion(double seconds);

  /// In Prometheus's text format.
  std::string to_text(const ModelMetrics& model) const;
  std::string to_text(const image::PipelineMetrics& pipeline) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 300.};

    void add(double value);
    std::string to_text(std::string_view name, std::string_view help) const;

    std::array<uint64_t, kBounds.size()> at_most{};
    uint64_t count = 0;
    double sum = 0;
  };

  std::string describe_requests() const;

  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, int>, uint64_t> requests_;
  Histogram first_token_;
  Histogram completion_;
};

}  // namespace impasto::server
