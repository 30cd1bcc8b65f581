#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "backend/backend.hpp"
#include "models/arena.hpp"
#include "models/batch.hpp"

namespace impasto {

struct Linear {
  const Matrix* weight = nullptr;
  Tensor bias;
};

/// Records a forward pass as a Program, and lends it scratch memory. Nothing runs until the engine says so.
/// One Pass is used again and again, and allocates only when a batch is larger than any before.
class Pass {
 public:
  /// Scratch taken while a Scope lives is used again after it.
  class Scope {
   public:
    explicit Scope(Pass& pass) : arena_(&pass.scratch_), mark_(arena_->mark()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { arena_->rewind(mark_); }

   private:
    Arena* arena_;
    Arena::Mark mark_;
  };

  explicit Pass(Backend& backend);

  /// Starts a new recording, which keeps the program's layouts and draws. The batch must outlive it.
  void begin(const Batch& batch);
  Program& program() { return program_; }
  const Program& program() const { return program_; }
  const std::vector<std::string_view>& phases() const { return phases_; }
  /// Where the pass leaves the logits of the batch's draws, for its head rows.
  Tensor logits() const { return logits_; }

  const Batch& batch() const { return *batch_; }
  Tensor tokens() const { return tokens_; }
  Tensor positions() const { return positions_; }

  /// Names the operations that follow in profiles.
  void phase(std::string_view name) { phase_ = name; }
  void add(const Op& op);

  Tensor floats(int rows, int cols) { return scratch(DType::f32, rows, cols); }
  Tensor activations(int rows, int cols) { return scratch(activation_dtype_, rows, cols); }
  /// A tensor that no Scope takes back, so that it can be read after the pass.
  Tensor lasting(DType dtype, int rows, int cols);

  /// A vector on the device whose element i is `value_of(i)`, an int or a float.
  template <typename ValueOf>
  Tensor input(int size, ValueOf value_of) {
    using Value = decltype(value_of(0));
    static_assert(std::is_same_v<Value, int> || std::is_same_v<Value, float>);
    const Tensor tensor = add_input(std::is_same_v<Value, int> ? DType::i32 : DType::f32, size);
    for (int i = 0; i < size; ++i) {
      const Value value = value_of(i);
      std::memcpy(newest_input_ + i * sizeof value, &value, sizeof value);
    }
    return tensor;
  }

  template <typename Value>
  Tensor input(std::span<const Value> values) {
    return input(static_cast<int>(values.size()), [&](int i) { return values[i]; });
  }

  Tensor embed(const Matrix& table, Tensor ids, float scale = 1);
  /// The hidden rows that a language model starts from: the tokens' embeddings times `scale`, or a medium's features.
  Tensor embed_batch(const Matrix& table, float scale = 1);
  /// Says that `x` has been through `depth` layers, from 0 to all. Media add to it, and the batch's taps keep it.
  void reach(int depth, Tensor x);
  /// The hidden rows at the batch's taps, side by side. They last until the next recording.
  Tensor tapped() const { return tapped_; }
  Tensor gather(Tensor in, Tensor rows);
  Tensor normalize(Tensor in, const Norm& norm);
  /// sum += norm(in).
  void add_normalized(Tensor in, const Norm& norm, Tensor sum);

  /// The product in the activation type, for attention or another product to read.
  Tensor project(Tensor in, const Norm& norm, const Linear& linear);
  /// The product in float32.
  Tensor linear(Tensor in, const Norm& norm, const Linear& linear, Activation activation = Activation::none);
  /// sum += the product.
  void add_linear(Tensor in, const Linear& linear, Tensor sum);

  bool wants_summaries() const { return !batch_->summary_rows.empty(); }
  /// The rows of `x` that need logits.
  Tensor summary_rows(Tensor x);
  /// Ends a pass: the head and the vocabulary pass on the summary rows.
  void summarize(Tensor hidden, const Norm& norm, const Linear& head, float soft_cap = 0, Tensor probabilities = {});

 private:
  Tensor scratch(DType dtype, int rows, int cols);
  Tensor add_input(DType dtype, int size);
  void copy(Tensor in, Tensor out);
  /// The part of the head that the batch needs.
  Linear narrow(const Linear& head);

  Backend* backend_;
  DType activation_dtype_;
  Arena scratch_;
  Arena lasting_;
  Arena inputs_;
  Program program_;
  std::vector<std::string_view> phases_;
  std::string_view phase_;
  const Batch* batch_ = nullptr;
  std::byte* newest_input_ = nullptr;
  Tensor tokens_;
  Tensor positions_;
  Tensor summary_rows_;
  Tensor logits_;
  Tensor tapped_;
  std::vector<Tensor> media_features_;  ///< On the device, one for each of the batch's.
  /// Few, and kept, so that programs repeat.
  std::map<std::tuple<const Matrix*, int, int>, std::unique_ptr<Matrix>> views_;
};

}  // namespace impasto
