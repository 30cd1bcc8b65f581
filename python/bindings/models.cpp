#include <cstring>
#include <utility>

#include "bindings.hpp"
#include "impasto/model.hpp"
#include "impasto/vision_cache.hpp"

namespace impasto::python {
namespace {

/// Rows of float32 cross as bytes, so that no array outlives the memory that it views.
using LogitsFunction = std::function<nb::bytes(std::vector<Token>, nb::bytes)>;

nb::bytes bytes_of(std::span<const float> values) { return nb::bytes(values.data(), values.size_bytes()); }

LogitsProcessor to_processor(const LogitsFunction& function) {
  return [function](std::span<const Token> tokens, std::span<float> logits) {
    const nb::gil_scoped_acquire gil;
    const nb::bytes changed = function({tokens.begin(), tokens.end()}, bytes_of(logits));
    if (changed.size() != logits.size_bytes()) {
      throw Error(ErrorKind::invalid_argument, "a logits processor must return as many logits as it was given");
    }
    std::memcpy(logits.data(), changed.data(), changed.size());
  };
}

/// A reply that Python may drop at any time.
class Stream {
 public:
  explicit Stream(Generation generation) : generation_(std::move(generation)) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { close(); }

  /// For each event: its JSON, its row of log-probabilities, and the pieces of its draft.
  nb::list take(int milliseconds) {
    std::vector<GenerationResult> events;
    {
      const nb::gil_scoped_release release;
      events = generation_.value().take(std::chrono::milliseconds(milliseconds));
    }
    nb::list taken;
    for (GenerationResult& event : events) {
      const nb::bytes logprobs = bytes_of(std::exchange(event.logprobs, {}));
      nb::list pieces;
      for (const DraftPiece& piece : event.draft.value_or(Draft{}).pieces) {
        pieces.append(nb::make_tuple(piece.text, piece.is_hidden, piece.confidence));
      }
      taken.append(nb::make_tuple(event.to_json(), logprobs, pieces));
    }
    return taken;
  }

  void close() {
    const nb::gil_scoped_release release;
    generation_.reset();
  }

 private:
  std::optional<Generation> generation_;
};

void bind_loading(nb::module_& module) {
  nb::enum_<Device>(module, "Device")
      .value("auto", Device::automatic)
      .value("cpu", Device::cpu)
      .value("cuda", Device::cuda);
  nb::enum_<Precision>(module, "Precision")
      .value("auto", Precision::automatic)
      .value("float32", Precision::float32)
      .value("float16", Precision::float16)
      .value("bfloat16", Precision::bfloat16);
  nb::enum_<Quantization>(module, "Quantization")
      .value("none", Quantization::none)
      .value("fp8", Quantization::fp8)
      .value("8", Quantization::bits8)
      .value("4", Quantization::bits4);

  nb::class_<LoadOptions>(module, "LoadOptions")
      .def("__init__",
           [](LoadOptions* self, std::string model, std::string revision, bool force_download,
              const ProgressFunction& progress, NoticeCallback notice) {
             new (self) LoadOptions{.source = {std::move(model), std::move(revision), force_download,
                                               to_callback(progress), std::move(notice)}};
           })
      .def_rw("device", &LoadOptions::device)
      .def_rw("dtype", &LoadOptions::dtype)
      .def_rw("threads", &LoadOptions::threads)
      .def_rw("mlock", &LoadOptions::mlock)
      .def_rw("quantize", &LoadOptions::quantize)
      .def_rw("quantize_activations", &LoadOptions::quantize_activations, nb::arg().none())
      .def_rw("memory_budget", &LoadOptions::memory_budget)
      .def_rw("adapter_path", &LoadOptions::adapter_path)
      .def_rw("prefix_cache", &LoadOptions::prefix_cache);
  module.attr("default_model") = kDefaultModel;

  nb::class_<ModelInfo>(module, "ModelInfo")
      .def_ro("model_type", &ModelInfo::model_type)
      .def_ro("vocab_size", &ModelInfo::vocabulary)
      .def_ro("max_position_embeddings", &ModelInfo::context)
      .def_ro("device", &ModelInfo::device)
      .def_ro("dtype", &ModelInfo::dtype)
      .def_ro("weight_bytes", &ModelInfo::weight_bytes)
      .def_prop_ro("media",
                   [](const ModelInfo& info) {
                     nb::list names;
                     for (const MediaKind kind : info.media) names.append(nb::cast(kind).attr("name"));
                     return names;
                   })
      .def_prop_ro("decoders", [](const ModelInfo& info) {
        nb::list names;
        for (const DecoderKind decoder : info.decoders) names.append(name_of(decoder));
        return names;
      });
}

void bind_requests(nb::module_& module) {
  const nb::class_<Conversation> conversation = nb::class_<Conversation>(module, "Conversation").def(nb::init<>());
  nb::class_<Request>(module, "Request")
      .def("__init__",
           [](Request* self, std::vector<Token> prompt, std::string_view options, NoticeCallback notice) {
             Request request{.prompt = std::move(prompt), .notice = std::move(notice)};
             set_options(request.options, options);
             new (self) Request(std::move(request));
           })
      .def_rw("negative_prompt", &Request::negative_prompt)
      .def_rw("media", &Request::media)
      .def("draft_with", [](Request& self, const Held<Drafter>& drafter) { self.drafter = drafter.object; })
      .def("cache_prefixes_in", [](Request& self, const Held<PrefixCache>& cache) { self.prefix_cache = cache.object; })
      .def("cache_features_in",
           [](Request& self, const VisionCache& cache) { self.vision_cache = std::make_shared<VisionCache>(cache); })
      .def("continue_from", [](Request& self, const Conversation& state) { self.conversation = state; })
      .def("stop_when",
           [](Request& self, StoppingCriterion criterion) { self.stopping_criterion = std::move(criterion); })
      .def("process_logits", [](Request& self, const LogitsFunction& function) {
        self.logits_processors.push_back(to_processor(function));
      });
  nb::class_<Stream>(module, "Stream").def("take", &Stream::take).def("close", &Stream::close);
}

}  // namespace

void bind_models(nb::module_& module) {
  bind_loading(module);
  bind_requests(module);

  nb::class_<Processor>(module, "Processor")
      .def_static(
          "load", [](const LoadOptions& options) { return Processor::load(options.source); }, WithoutGil())
      .def("encode", &Processor::encode, WithoutGil())
      .def(
          "decode",
          [](const Processor& self, const std::vector<Token>& tokens, bool skip_special_tokens) {
            return self.decode(tokens, skip_special_tokens);
          },
          WithoutGil())
      .def(
          "render",
          [](const Processor& self, std::string variables) {
            return self.apply_chat_template({}, {.variables = std::move(variables)});
          },
          WithoutGil());

  // Dropping the last hold on a model waits for nothing: each Stream has one.
  nb::class_<Model>(module, "Model")
      .def_static("load", &Model::load, WithoutGil())
      .def("info", &Model::info, nb::rv_policy::copy)
      .def("processor", &Model::processor)
      .def("offload", &Model::offload, WithoutGil())
      .def(
          "stream", [](const Model& self, const Request& request) { return new Stream(self.stream(request)); },
          WithoutGil());
}

}  // namespace impasto::python
