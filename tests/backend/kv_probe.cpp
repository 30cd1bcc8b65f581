// Attends over one packed sequence, for tests/python/test_kv_quantization.py.
//
// Reads {"device", "bits", "scheme", "group", "kv_heads", "head_size", "q", "k", "v"}, of which the last three are
// lists of rows. Writes "attended", the causal attention in float32; "values", as the pages give them back; and for
// TurboQuant the "levels" and the "rotation" of the keys and of the values.

#include <cmath>
#include <iostream>

#include <nlohmann/json.hpp>

#include "backend/backend.hpp"
#include "backend/kv_turboquant.hpp"

namespace impasto {
namespace {

using Json = nlohmann::json;

class Probe {
 public:
  explicit Probe(const Json& request)
      : request_(request),
        backend_((request["device"] == "cpu" ? make_cpu_backend : make_cuda_backend)({.dtype = DType::f32})),
        format_(KvFormat::from_options(request["bits"].get<float>(), request["scheme"].get<std::string>(),
                                       request["group"])),
        kv_heads_(request["kv_heads"]),
        size_(request["head_size"]) {}

  Json answer() {
    Json answer{{"attended", attend("q", true)}, {"values", attend("k", false)}};
    if (format_.scheme != KvScheme::turboquant) return answer;
    for (const TurboQuant* side : {&TurboQuant::of(KvSide::keys, size_, format_.key_bits),
                                   &TurboQuant::of(KvSide::values, size_, format_.value_bits)}) {
      answer["levels"].push_back(std::vector(side->levels().begin(), side->levels().end()));
      answer["rotation"].push_back(std::vector(side->rotation().begin(), side->rotation().end()));
    }
    return answer;
  }

 private:
  void* allocate(size_t bytes) { return buffers_.emplace_back(backend_->allocate(bytes)).get(); }

  Tensor upload(const char* name) {
    std::vector<float> values;
    for (const Json& row : request_[name]) values.insert(values.end(), row.begin(), row.end());
    const auto rows = static_cast<int>(request_[name].size());
    const size_t bytes = values.size() * sizeof(float);
    const Tensor tensor = Tensor::dense(allocate(bytes), DType::f32, rows, static_cast<int>(values.size()) / rows);
    backend_->upload(tensor.data, values.data(), bytes);
    return tensor;
  }

  /// A row that is not causal sees only itself.
  std::vector<float> attend(const char* queries, bool is_causal) {
    const Tensor q = upload(queries);
    KvLayout layout{.segments = {{0, q.rows}}, .packing = KvPacking::of(format_, 1, false)};
    for (int row = 0; row < q.rows; ++row) {
      if (row % kPageSlots == 0)
        layout.pages.push_back(allocate(packed_page_bytes(layout.packing, 1, kv_heads_, size_, DType::f32)));
      layout.slots.push_back(row);
      layout.visible.push_back({is_causal ? 0 : row, row + 1});
    }
    const AttentionOp op{.q = q,
                         .k = upload("k"),
                         .v = upload("v"),
                         .heads = q.cols / size_,
                         .kv_heads = kv_heads_,
                         .head_size = size_,
                         .scale = 1 / std::sqrt(static_cast<float>(size_)),
                         .out = upload(queries)};
    backend_->run({.ops = {op}, .layouts = {layout}}, {});
    std::vector<float> out(q.elements());
    backend_->download(out.data(), op.out.data, out.size() * sizeof(float));
    return out;
  }

  const Json& request_;
  std::unique_ptr<Backend> backend_;
  KvFormat format_;
  int kv_heads_;
  int size_;
  std::vector<Buffer> buffers_;
};

}  // namespace
}  // namespace impasto

int main() try {
  std::cout << impasto::Probe(impasto::Json::parse(std::cin)).answer();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
