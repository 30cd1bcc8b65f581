#pragma once

#include <deque>
#include <memory>
#include <string_view>

#include "grammar/automaton/syntax.hpp"
#include "grammar/schema/progress.hpp"

namespace impasto::grammar {

/// The values that satisfy schemas. A subclass adds those, and says what stands around them.
///
/// The frames, by symbol:
///   value      subject: a value of the plan
///   items      subject: an array of the plan; position and detail: its progress. Ends with the bracket.
///   members    subject: an object's interned progress. Ends with the brace.
///   key        the same, after a key's opening quote
///   after_key  the same, after its closing quote; position: the slot
class JsonSyntax : public Syntax {
 public:
  Alternatives expand(const Frame& frame) override;
  Cost cost(const Frame& frame) override;
  int rank(const Frame& frame) const override { return frame.symbol == Symbol::items ? 1 : 0; }
  size_t bytes_held() const override { return Syntax::bytes_held() + 4 * object_keys_.bytes_held(); }

 protected:
  struct Notation {
    bool any_key_order = false;
    bool is_object = false;  ///< Whatever else the schema allows.
    std::string_view quote;  ///< If not empty, it takes the place of JSON's quotes and escapes; see respell().
  };

  JsonSyntax();

  /// Returns the frame of its value. Clones share the plan, so only a constructor may call it.
  Frame add_schema(const Node& root, const Notation& notation);
  Frame space() const { return space_; }

 private:
  struct OpenObject {
    int32_t object;
    ObjectProgress progress;
  };

  int32_t add_objects_of(int32_t value);

  Frame mark(char c) { return {Symbol::text, lexicon.text.range(c, c)}; }
  Frame string(Term content) const;
  Frame members(int32_t object, ObjectProgress progress);
  Frame after_key(int32_t id, int32_t slot);

  Alternatives expand_value(const ValuePlan& value);
  Alternatives expand_items(int32_t array, const ArrayProgress& progress);
  Alternatives expand_members(int32_t id);
  Alternatives expand_key(int32_t id);
  Alternatives expand_after_key(int32_t id, int32_t slot);

  template <typename ContainerPlan, typename Progress>
  Cost closing_cost(const ContainerPlan& plan, const Progress& progress);
  Cost cost_after_key(const ObjectPlan& plan, const ObjectProgress& progress, int32_t slot);
  Cost cost_of(const ValuePlan& value);
  void find_costs();
  const Node& culprit(int32_t value) const;

  Frame space_;
  std::shared_ptr<Plan> plan_;
  std::vector<Cost> costs_;
  Interner object_keys_;
  std::deque<OpenObject> objects_;
};

/// The grammar of the JSON documents that satisfy a schema.
std::unique_ptr<Syntax> compile_json_schema(std::string_view text, bool any_key_order);

}  // namespace impasto::grammar
