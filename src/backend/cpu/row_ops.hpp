#pragma once

#include "backend/cpu/workers.hpp"

// The operations that treat each row on its own.

namespace impasto::cpu {

void run_embed(Workers& workers, const EmbedOp& op);
void run_copy_rows(Workers& workers, const CopyRowsOp& op);
void run_norm(Workers& workers, const NormOp& op);
void run_combine(Workers& workers, const CombineOp& op);

}  // namespace impasto::cpu
