#pragma once

#include <span>

#include "backend/cpu/workers.hpp"
#include "backend/program.hpp"

namespace impasto::cpu {

/// The vocabulary pass, one row to a thread.
void run_summarize(Workers& workers, const SummarizeOp& op, const Program& program, std::span<RowSummary> summaries);

}  // namespace impasto::cpu
