#include "decode/decoders.hpp"

#include "decode/autoregressive.hpp"
#include "decode/block.hpp"
#include "decode/masked.hpp"
#include "decode/rolling.hpp"

namespace impasto {

std::unique_ptr<Decoder> make_decoder(DecoderKind kind, const Task& task, Reply& reply) {
  if (kind == DecoderKind::block) return make_block_decoder(task, reply);
  if (kind == DecoderKind::rolling) return make_rolling_decoder(task, reply);
  if (kind == DecoderKind::masked) return make_masked_decoder(task, reply);
  return make_autoregressive_decoder(task, reply);
}

}  // namespace impasto
