// The table is worth only as much as the mistakes that it catches, so here a back end makes some on purpose.

#include "backend/reference/reference.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <gtest/gtest.h>

#include "backend/cases/cases.hpp"

namespace impasto::test {
namespace {

using Mistake = void (*)(Program&);

template <typename T>
T& first(Program& program) {
  return std::get<T>(program.ops.front());
}

/// Runs a changed program, and holds it to the reference of the original with the loosest tolerances, those of bf16.
std::string faults_after(std::string_view prefix, Mistake mistake) {
  const auto backend = make_cpu_backend({.dtype = DType::bf16, .threads = 1});
  const auto chosen =
      std::ranges::find_if(all_cases(), [&](const Case& each) { return each.name.starts_with(prefix); });
  if (chosen == all_cases().end()) throw std::invalid_argument("no such case");
  Reference reference(DType::bf16, DType::bf16);
  if (chosen->use == Use::check_chain) reference.expect_chains();
  Rig rig(*backend, DType::bf16, &reference, 1);
  const Program program = chosen->build(rig);
  Program changed = program;
  mistake(changed);
  std::vector<RowSummary> summaries(program.draws.size());
  backend->run(changed, summaries);
  return reference.check(program, *backend, summaries);
}

void expect_caught(std::string_view prefix, std::string_view phrase, Mistake mistake) {
  EXPECT_EQ(faults_after(prefix, [](Program&) {}), "");
  const std::string faults = faults_after(prefix, mistake);
  EXPECT_NE(faults.find(phrase), std::string::npos) << prefix << " gave: " << faults;
}

TEST(Reference, CatchesMissingAndStrayRows) {
  expect_caught("linear/accumulate/300x2816", "rows 299\n",
                [](Program& p) { first<LinearOp>(p).in.rows = first<LinearOp>(p).out.rows = 299; });
  expect_caught("combine/product/17x66", "66 guard elements overwritten", [](Program& p) {
    auto& op = first<CombineOp>(p);
    op.a.rows = op.b.rows = op.out.rows = 18;
  });
}

TEST(Reference, CatchesSlightlyWrongFormulas) {
  expect_caught("norm/rms_tiny_values/17x66", "wrong", [](Program& p) { first<NormOp>(p).norm.epsilon *= 1.01F; });
  expect_caught("linear/silu/32x", "wrong", [](Program& p) { first<LinearOp>(p).activation = Activation::gelu_tanh; });
  expect_caught("experts/plain/17x", "wrong",
                [](Program& p) { first<ExpertsOp>(p).activation = Activation::gelu_tanh; });
  expect_caught("route/softmax/256x", "wrong", [](Program& p) { first<RouteOp>(p).scale = 1.001F; });
  expect_caught("attention/prefill/9over3", "wrong", [](Program& p) { first<AttentionOp>(p).scale *= 1.05F; });
}

TEST(Reference, CatchesOneMissingKey) {
  expect_caught("attention/decode/9over3", "wrong", [](Program& p) { ++p.layouts[1].visible[0].first; });
}

TEST(Reference, CatchesAMissingSinkAndAnotherPacking) {
  expect_caught("kv/sinks/turbo", "wrong", [](Program& p) { --p.layouts[1].segments[0].sinks.end; });
  expect_caught("kv/bits/turbo3and4", "wrong", [](Program& p) { p.layouts[1].packing.format.value_bits = 3; });
  expect_caught("kv/heads/uniform8by128/7over1", "wrong", [](Program& p) { first<AttentionOp>(p).scale *= 1.05F; });
}

TEST(Reference, CatchesWrongSampling) {
  expect_caught("summarize/spread/17x1000", "the draw is", [](Program& p) {
    for (Draw& draw : p.draws) ++draw.key.step;
  });
  expect_caught("summarize/spread/17x1000", "kept_mass", [](Program& p) {
    for (Draw& draw : p.draws) draw.filters.top_k += static_cast<int>(draw.filters.top_k == 40);
  });
}

TEST(Reference, CatchesAChainOutOfOrder) {
  expect_caught("program/dense_decode", "hidden", [](Program& p) { std::swap(p.ops[8], p.ops[9]); });
}

}  // namespace
}  // namespace impasto::test
