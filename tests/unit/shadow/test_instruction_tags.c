// What the interpreter says of a result must still hold when the processor runs the instruction on
// other tensor data: a static word is unchanged, and a formula gives the new value.
#include <math.h>

#include "evaluation.h"
#include "expr/carry.h"
#include "expr/trees.h"
#include "sample.h"
#include "support/bits.h"

enum { DRAWS_OF_FORM = 20, MAX_ELEMENTS = 4 * STATE_WORDS, WEIGHT_ADDRESS = 0x1000 };

typedef enum {
    KIND_ELEMENT,
    KIND_WEIGHT,
    KIND_UNNAMED,
    KIND_ZERO,
    KIND_BIT_PATTERN,
    KIND_PRODUCT,
    KIND_SUM,
    KIND_PACKED,       // bytes of elements, their signs, and constants
    KIND_SMALL,        // one or two bytes of an element, extended
    KIND_MIXED,        // each word has its own
    KIND_RARE_ELEMENT, // among weights
} Kind;

typedef enum {
    STYLE_PLAIN,  // only elements, at a fixed and aligned address
    STYLE_SPARSE, // so few elements that no other hides a dependence that was missed
    STYLE_VARIED,
    STYLE_BYTES, // the elements are an input's, and most words are packed
} Style;

// The interpreter sees the first values of the elements, and the processor the second.
typedef struct {
    Rig *rig;
    Random *random;
    Sample sample;
    State second;
    Word words[STATE_WORDS];
    uint32_t elements[2][MAX_ELEMENTS];
    int element_count;
    bool has_doubles;
    Mask masks[MASK_COUNT];
    FlagsOrigin flags_origin;
    Tag flags_operands[2];
} Case;

typedef struct {
    unsigned runs, formulas, opaque, wrong;
} Tally;

static Forms forms;

static Formula *formula_of(const Case *test) {
    return &test->rig->machine->formula;
}

// Never -0, whose sign no formula keeps. The few small values make comparisons come out equal.
static float random_number(Random *random) {
    if (one_in(random, 3))
        return (float)random_below(random, 7) / 2 - 1;
    return ldexpf((float)(int32_t)random_bits(random) + 0.5F, (int)random_below(random, 8) - 34);
}

static Tag new_element(Case *test) {
    for (int run = 0; run < 2; run++)
        test->elements[run][test->element_count] = bits_of_float(random_number(test->random));
    return FIRST_ELEMENT + (Tag)test->element_count++;
}

// Most have been used already, as on the fast path.
static Tag new_weight(Case *test) {
    Formula *formula = formula_of(test);
    Tag weight =
        formula_name_word(formula, WEIGHT_ADDRESS + 4 * random_below(test->random, 1 << 20),
                          bits_of_float(random_number(test->random)));
    if (!one_in(test->random, 16))
        formula->weight_marks[weight] = formula->mark;
    return weight;
}

static Word new_packed_word(Case *test, Kind kind) {
    Tag element = new_element(test);
    size_t width = 1 + random_below(test->random, 2);
    size_t first = random_below(test->random, 4 / width) * width;
    bool has_sign = one_in(test->random, 2);
    Byte bytes[WORD_BYTES];
    for (size_t i = 0; i < WORD_BYTES; i++) {
        if (kind == KIND_SMALL)
            bytes[i] = i < width  ? (Byte){element, .index = (uint8_t)(first + i)}
                       : has_sign ? byte_sign(bytes[i - 1])
                                  : byte_constant(0);
        else if (one_in(test->random, 3))
            bytes[i] =
                byte_constant(one_in(test->random, 2) ? 0 : (uint8_t)random_bits(test->random));
        else
            bytes[i] = (Byte){element - (element > FIRST_ELEMENT && one_in(test->random, 2)),
                              (uint8_t)random_below(test->random, 4), one_in(test->random, 8), 0};
    }
    return bytes_join(formula_of(test), bytes, 0);
}

static Word new_word(Case *test, Kind kind) {
    static const uint32_t PATTERNS[] = {0xffffffff, 0x80000000, 0x7fffffff, 0x03020100, 1, 2, 5};
    Word word = {0};
    switch (kind) {
    case KIND_ELEMENT: return word_of(0, new_element(test));
    case KIND_WEIGHT: return word_of(0, new_weight(test));
    case KIND_UNNAMED: return word_concrete(bits_of_float(random_number(test->random)));
    case KIND_BIT_PATTERN: return word_concrete(random_item(test->random, PATTERNS));
    case KIND_PACKED:
    case KIND_SMALL: return new_packed_word(test, kind);
    case KIND_PRODUCT:
        word.count = LONE_PRODUCT;
        word.last_x = new_element(test);
        word.last_w = new_weight(test);
        return word;
    case KIND_SUM:
        word.count = 1;
        word.tag = one_in(test->random, 2) ? TAG_ZERO : new_weight(test);
        word.first_x = word.last_x = new_element(test);
        word.first_w = word.last_w = new_weight(test);
        return word;
    default: return word;
    }
}

static uint32_t bits_in_run(Case *test, const Word *word, int run) {
    if (word->count == 0 && word->tag == TAG_UNNAMED)
        return word->bits;
    Evaluation evaluation = {.formula = formula_of(test), .elements = test->elements[run]};
    return evaluation_bits(&evaluation, word_settle(formula_of(test), word));
}

// Fills one word, or two with a double.
static void fill(Case *test, int number, Kind kind, bool is_double) {
    if (is_double && (kind == KIND_BIT_PATTERN || kind == KIND_PACKED || kind == KIND_SMALL))
        kind = KIND_UNNAMED;
    Word word = new_word(test, kind);
    uint32_t bits[2] = {bits_in_run(test, &word, 0), bits_in_run(test, &word, 1)};
    if (word.count && (bits[0] == 0x80000000 || bits[1] == 0x80000000)) {
        fill(test, number, KIND_ELEMENT, is_double);
        return;
    }
    State *states[] = {&test->sample.state, &test->second};
    for (int run = 0; run < 2; run++) {
        double wide = float_of_bits(bits[run]);
        memcpy(state_word(states[run], number), is_double ? (void *)&wide : &bits[run],
               is_double ? 8 : 4);
    }
    for (int i = number; i <= number + is_double; i++) {
        word.bits = state_bits(states[0], i);
        test->words[i] =
            word.count == 0 && word.tag <= TAG_UNNAMED ? word_concrete(word.bits) : word;
    }
}

static Kind kind_of_word(Random *random, Kind kind) {
    if (kind == KIND_RARE_ELEMENT)
        return one_in(random, 6) ? KIND_ELEMENT : KIND_WEIGHT;
    return kind == KIND_MIXED ? random_below(random, KIND_PACKED) : kind;
}

static void fill_operand(Case *test, int first, int count, Kind kind) {
    bool has_doubles = test->has_doubles && first >= FIRST_VECTOR_WORD;
    for (int i = first; i < first + count; i += 1 + has_doubles)
        if (!test->sample.steers[i] && sample_may_tag(&test->sample, i))
            fill(test, i, kind_of_word(test->random, kind), has_doubles);
}

// Whether the last source holds doubles that the instruction takes for numbers.
static bool computes_with_doubles(const Decoded *decoded) {
    const char *name = decode_base_name(decoded);
    if (strncmp(name, "cvt", 3) == 0)
        return strstr(name, "sd2") || strstr(name, "pd2");
    size_t length = strlen(name);
    return length > 4 && strchr("ps", name[length - 2]) && name[length - 1] == 'd' &&
           name[0] != 'p' && decoded->info.meta.category != ZYDIS_CATEGORY_LOGICAL_FP &&
           !strstr(name, "mov") && !strstr(name, "gather") && !strstr(name, "scatter");
}

static uint32_t flags_of_comparison(uint32_t a, uint32_t b) {
    return float_of_bits(a) < float_of_bits(b) ? FLAG_CARRY : a == b ? FLAG_ZERO : 0;
}

static void choose_flags(Case *test) {
    test->flags_origin = random_below(test->random, FLAGS_PARTLY_OPAQUE);
    Tag a = new_element(test);
    Tag b = new_element(test);
    test->flags_operands[0] =
        test->flags_origin == FLAGS_OPAQUE ? algebra_opaque(formula_of(test), a, b, 0) : a;
    test->flags_operands[1] = test->flags_origin == FLAGS_OPAQUE ? TAG_ZERO : b;
    uint64_t *flags[] = {&test->sample.state.registers.flags, &test->second.registers.flags};
    for (int run = 0; run < 2 && test->flags_origin != FLAGS_CONCRETE; run++) {
        const uint32_t *elements = test->elements[run];
        *flags[run] &= ~(uint64_t)STATUS_FLAGS;
        *flags[run] |=
            test->flags_origin == FLAGS_OPAQUE
                ? random_bits(test->random) & STATUS_FLAGS
                : flags_of_comparison(elements[a - FIRST_ELEMENT], elements[b - FIRST_ELEMENT]);
    }
}

static void fill_mask(Case *test, int number) {
    Formula *formula = formula_of(test);
    uint64_t *bits[] = {&test->sample.state.registers.mask[number],
                        &test->second.registers.mask[number]};
    for (int lane = 0; lane < MASK_LANES; lane++) {
        if (!one_in(test->random, 3))
            continue;
        Tag less = algebra_apply(formula, EXPR_LESS, new_element(test), TAG_ZERO);
        Word word = word_of(0, algebra_mask(formula, (Condition){less, false}));
        for (int run = 2; run-- > 0;) {
            word.bits = bits_in_run(test, &word, run);
            *bits[run] = (*bits[run] & ~(1ULL << lane)) | (uint64_t)(word.bits & 1) << lane;
        }
        mask_set_word(&test->masks[number], lane, &word);
    }
}

// Lets tensor data choose between the address and the next one.
static void taint_address(Case *test) {
    int number = (int)random_below(test->random, FIRST_WINDOW_WORD);
    for (int i = 0; i < FIRST_WINDOW_WORD; i++, number = (number + 1) % FIRST_WINDOW_WORD) {
        if (!test->sample.steers[number] || number % 2 != 0)
            continue;
        test->words[number].tag = algebra_opaque(formula_of(test), new_element(test), TAG_ZERO, 0);
        *state_word(&test->second, number) ^= 4;
        return;
    }
}

static Kind kind_of_operand(Random *random, Style style) {
    static const Kind KINDS[] = {KIND_ELEMENT, KIND_ELEMENT, KIND_MIXED, KIND_MIXED,  KIND_WEIGHT,
                                 KIND_PRODUCT, KIND_SUM,     KIND_ZERO,  KIND_UNNAMED};
    static const Kind BYTES[] = {KIND_PACKED, KIND_PACKED,  KIND_SMALL,
                                 KIND_SMALL,  KIND_ELEMENT, KIND_ZERO};
    return style == STYLE_PLAIN    ? KIND_ELEMENT
           : style == STYLE_BYTES  ? random_item(random, BYTES)
           : style == STYLE_SPARSE ? KIND_RARE_ELEMENT
                                   : random_item(random, KINDS);
}

static bool prepare(Case *test, const Form *form, Style style) {
    Sample *sample = &test->sample;
    Random *random = test->random;
    sample_draw(sample, form, random);
    const Decoded *decoded = &sample->encoding.decoded;
    test->has_doubles = computes_with_doubles(decoded);
    bool is_aligned = style == STYLE_PLAIN || test->has_doubles;
    uint64_t address = sample_random_address(random);
    sample_aim(sample, is_aligned ? address / 64 * 64 : address, random);
    rig_load_code(test->rig, sample->encoding.bytes, decoded->info.length);
    if ((is_aligned && sample->address % 64 != 0) || !rig_interprets(test->rig))
        return false;

    test->second = sample->state;
    test->element_count = 0;
    carried_free(formula_of(test)->carried);
    assert_non_null(formula_of(test)->carried = carried_new());
    carry_note_tensor(formula_of(test), FIRST_ELEMENT, MAX_ELEMENTS,
                      style == STYLE_BYTES ? IS_INPUT_WORDS : 0);
    for (int i = 0; i < STATE_WORDS; i++)
        test->words[i] = word_concrete(state_bits(&sample->state, i));
    for (int i = 0; i < MASK_COUNT; i++)
        test->masks[i] = (Mask){.bits = sample->state.registers.mask[i]};
    for (int i = 0; i < decoded->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        Kind kind = kind_of_operand(random, style);
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
            fill_operand(test, FIRST_WINDOW_WORD + 16, WINDOW_BYTES / 4 - 24, kind);
        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
            continue;
        int general = decode_general_number(operand->reg.value);
        int vector = decode_any_vector_number(operand->reg.value);
        int mask = decode_mask_number(operand->reg.value);
        if (mask >= 0 && style != STYLE_PLAIN && one_in(random, 2))
            fill_mask(test, mask);
        if (general >= 0)
            fill_operand(test, 2 * general, 2, kind);
        for (int half = 0; vector >= 0 && half < 2; half++)
            fill_operand(test, state_lane(vector, half * VECTOR_LANES), VECTOR_LANES, kind);
    }
    choose_flags(test);
    if (!is_aligned && one_in(random, 6))
        taint_address(test);

    rig_import(test->rig, &sample->state);
    for (int i = 0; i < STATE_WORDS; i++)
        if (test->words[i].count || test->words[i].tag > TAG_UNNAMED)
            rig_set_word(test->rig, &sample->state, i, &test->words[i]);
    Cpu *cpu = &test->rig->machine->cpu;
    memcpy(cpu->masks, test->masks, sizeof cpu->masks);
    cpu->flags_origin = test->flags_origin;
    memcpy(cpu->flags_operands, test->flags_operands, sizeof cpu->flags_operands);
    return true;
}

// The interpreter drops on purpose the taint of bytes beside those that an instruction writes.
static bool only_stale_bytes_differ(const Case *test, const State *real, int number,
                                    uint32_t ours) {
    const Decoded *decoded = &test->sample.encoding.decoded;
    bool writes_part = number >= FIRST_WINDOW_WORD && test->sample.address % 4 != 0;
    for (int i = 0; i < decoded->info.operand_count; i++)
        writes_part |= (decoded->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
                       (decoded->operands[i].size < 32 ||
                        (number >= FIRST_WINDOW_WORD && decoded->info.raw.evex.aaa &&
                         decoded->info.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX &&
                         decoded->operands[i].element_size < 32));
    uint32_t theirs = state_bits(real, number);
    uint32_t written = (ours ^ state_bits(&test->sample.state, number)) |
                       (theirs ^ state_bits(&test->second, number));
    for (uint32_t byte = 0xff; byte != 0; byte <<= 8)
        if ((ours ^ theirs) & byte && (!writes_part || written & byte))
            return false;
    return true;
}

// Zero times anything is taken to be zero, but it can be -0 or NaN.
static bool multiplies(const Case *test) {
    const char *name = decode_base_name(&test->sample.encoding.decoded);
    return strncmp(name, "mulp", 4) == 0 || strncmp(name, "muls", 4) == 0 || name[0] == 'f';
}

static bool static_word_holds(const Case *test, const State *real, int number, uint32_t ours) {
    uint32_t theirs = state_bits(real, number);
    const char *name = decode_base_name(&test->sample.encoding.decoded);
    if (multiplies(test) &&
        ((ours | theirs) << 1 == 0 || isunordered(float_of_bits(ours), float_of_bits(theirs))))
        return true;
    // Only the first set bit of a byte mask is promised.
    if (strcmp(name, "pmovmskb") == 0 && ours != 0 && (ours & -ours) == (theirs & -theirs))
        return true;
    return only_stale_bytes_differ(test, real, number, ours);
}

static bool formula_holds(Case *test, const State *real, int number, Tag tag, Tally *tally) {
    Evaluation evaluation = {.formula = formula_of(test), .elements = test->elements[1]};
    uint32_t bits = evaluation_bits(&evaluation, tag);
    tally->opaque += evaluation.is_opaque;
    if (evaluation.is_opaque || evaluation.is_incomplete || evaluation.is_undefined)
        return true;
    tally->formulas++;
    // Tensor data that is stored into a stale word drops the taint of the other bytes too.
    if (bits == state_bits(real, number) ||
        ((tree_holds_booleans(formula_of(test), tag) || bytes_are_packed(formula_of(test), tag)) &&
         only_stale_bytes_differ(test, real, number, bits)))
        return true;
    const char *name = decode_base_name(&test->sample.encoding.decoded);
    float tolerance =
        strncmp(name, "rcp", 3) == 0 || strncmp(name, "rsqrt", 5) == 0 ? 1e-3F : 1e-6F;
    float expected = float_of_bits(bits);
    if (test->has_doubles || strncmp(name, "cvt", 3) == 0) {
        double wide = expected;
        uint32_t halves[2];
        memcpy(halves, &wide, sizeof wide);
        if (halves[number % 2] == state_bits(real, number))
            return true;
        memcpy(&wide, state_word((State *)real, number / 2 * 2), sizeof wide);
        if (evaluation_agrees(&evaluation, expected, (float)wide, tolerance))
            return true;
    }
    float actual = float_of_bits(state_bits(real, number));
    // One side of a select may be a constant that was computed with other rounding.
    bool is_computed = tag_is_node(evaluation_resolve(&evaluation, tag)) ||
                       (multiplies(test) && formula_op(formula_of(test), tag) == EXPR_SELECT);
    return (multiplies(test) && isnan(actual)) ||
           (is_computed && evaluation_agrees(&evaluation, expected, actual, tolerance));
}

static bool words_hold(Case *test, const State *real, Tally *tally) {
    for (int i = 0; i < STATE_WORDS; i++) {
        Word word = rig_word(test->rig, real, i);
        bool is_dynamic = word_is_dynamic(&word);
        bool is_untouched = memcmp(word.planes, test->words[i].planes, sizeof word.planes) == 0 &&
                            state_bits(real, i) == state_bits(&test->second, i);
        if (is_untouched)
            continue;
        Tag tag = word_settle(formula_of(test), &word);
        if (tag_is_dynamic(tag) ? formula_holds(test, real, i, tag, tally)
                                : static_word_holds(test, real, i, word.bits))
            continue;
        char name[32];
        encoding_complain(
            &test->sample.encoding, "%s is %s (%s, %08x), but other data make it %08x",
            state_word_name(i, name), is_dynamic ? "dynamic" : "static",
            formula_op_name(formula_op(formula_of(test), tag)), word.bits, state_bits(real, i));
        return false;
    }
    return true;
}

static bool masks_hold(Case *test, const State *real, Tally *tally) {
    const Cpu *cpu = &test->rig->machine->cpu;
    for (int i = 0; cpu->is_extended && i < MASK_COUNT * MASK_LANES; i++) {
        Word word = mask_word(&cpu->masks[i / MASK_LANES], i % MASK_LANES);
        Evaluation evaluation = {.formula = formula_of(test), .elements = test->elements[1]};
        bool is_dynamic = word_is_dynamic(&word);
        uint32_t bits = is_dynamic ? evaluation_bits(&evaluation, word.tag) : word.bits;
        tally->opaque += evaluation.is_opaque;
        if (evaluation.is_opaque || evaluation.is_incomplete || evaluation.is_undefined)
            continue;
        tally->formulas += is_dynamic;
        if (bits == -(uint32_t)(real->registers.mask[i / MASK_LANES] >> i % MASK_LANES & 1))
            continue;
        encoding_complain(&test->sample.encoding, "other data change lane %d of k%d",
                          i % MASK_LANES, i / MASK_LANES);
        return false;
    }
    return true;
}

static bool flags_hold(Case *test, const State *real, Tally *tally) {
    const Cpu *cpu = &test->rig->machine->cpu;
    uint32_t expected = cpu->status_flags;
    uint32_t promised = ~dynamic_flags(cpu);
    if (cpu->flags_origin == FLAGS_COMPARED) {
        Evaluation evaluation = {.formula = formula_of(test), .elements = test->elements[1]};
        float a = float_of_bits(evaluation_bits(&evaluation, cpu->flags_operands[0]));
        float b = float_of_bits(evaluation_bits(&evaluation, cpu->flags_operands[1]));
        expected = a < b ? FLAG_CARRY : a == b ? FLAG_ZERO : 0;
        promised = evaluation.is_opaque || isunordered(a, b) ? 0 : STATUS_FLAGS;
        tally->formulas += promised && test->flags_origin != FLAGS_COMPARED;
    }
    uint32_t wrong =
        (expected ^ real->registers.flags) & promised & sample_defined_flags(&test->sample);
    if (wrong)
        encoding_complain(&test->sample.encoding, "other data change the flags %x", wrong);
    if (cpu->rip != real->registers.rip)
        encoding_complain(&test->sample.encoding, "other data change the destination");
    return !wrong && cpu->rip == real->registers.rip;
}

static void check(Case *test, const Form *form, Style style, Tally *tally) {
    // A tainted use admits that the result holds only for these data.
    if (!prepare(test, form, style) || !rig_interpret(test->rig) ||
        test->rig->machine->live_out.tainted_uses.count > 0)
        return;
    State real = test->second;
    if (!rig_step(test->rig, &real))
        return;
    tally->runs++;
    tally->wrong += !words_hold(test, &real, tally) || !masks_hold(test, &real, tally) ||
                    !flags_hold(test, &real, tally);
}

static void test_tags_hold_for_other_data(void **state) {
    Random random = random_start(3);
    Case test = {.rig = *state, .random = &random};
    Tally total = {0};
    unsigned draws = 0;
    for (size_t i = 0; i < forms.count; i++) {
        unsigned wrong = total.wrong;
        draws += form_draws(&forms.items[i], DRAWS_OF_FORM);
        for (unsigned draw = 0;
             draw < form_draws(&forms.items[i], DRAWS_OF_FORM) && total.wrong == wrong; draw++)
            check(&test, &forms.items[i], draw % 2 ? STYLE_SPARSE : STYLE_VARIED, &total);
    }
    print_message("%u runs: %u formulas evaluated, %u words opaque\n", total.runs, total.formulas,
                  total.opaque);
    assert_int_equal(total.wrong, 0);
    assert_true(total.runs > draws / 2);
}

static bool has_integers(const Form *form) {
    const char *name = ZydisMnemonicGetString(form->mnemonic);
    size_t length = strlen(name);
    return strstr(name, "cvt") || length < 4 || !strchr("ps", name[length - 2]) ||
           !strchr("sd", name[length - 1]) || name[name[0] == 'v'] == 'p';
}

static void test_bytes_hold_for_other_data(void **state) {
    Random random = random_start(7);
    Case test = {.rig = *state, .random = &random};
    Tally total = {0};
    for (size_t i = 0; i < forms.count; i++)
        for (unsigned draw = 0, wrong = total.wrong;
             has_integers(&forms.items[i]) &&
             draw < form_draws(&forms.items[i], DRAWS_OF_FORM / 2) && total.wrong == wrong;
             draw++)
            check(&test, &forms.items[i], STYLE_BYTES, &total);
    print_message("%u runs: %u formulas evaluated, %u words opaque\n", total.runs, total.formulas,
                  total.opaque);
    assert_int_equal(total.wrong, 0);
    // Guards against a test that sees no formulas. A run has fewer lanes without AVX-512.
    assert_true(total.formulas > total.runs / 2);
}

static bool starts_with_any(const char *name, const char *const *stems, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strncmp(name, stems[i], strlen(stems[i])) == 0)
            return true;
    return false;
}

static const char *base_name(const Form *form) {
    return ZydisMnemonicGetString(form->mnemonic) +
           (form->is_vex && ZydisMnemonicGetString(form->mnemonic)[0] == 'v');
}

static void test_float_families_have_formulas(void **state) {
    static const char *const STEMS[] = {
        "addp",    "adds",        "subp",      "subs",     "mulp",     "muls",  "divp",
        "divs",    "max",         "min",       "sqrt",     "rsqrt",    "rcp",   "hadd",
        "hsub",    "fm",          "fnm",       "cmpp",     "cmpss",    "comi",  "ucomi",
        "blend",   "cvtss2sd",    "cvtsd2ss",  "cvtps2pd", "cvtpd2ps", "movap", "movup",
        "movss",   "movdq",       "movh",      "movl",     "movsh",    "movsl", "movdd",
        "shuf",    "unpck",       "broadcast", "insert",   "extract",  "perm2", "pshufd",
        "pblendd", "pbroadcastd", "align",
    };
    Random random = random_start(4);
    Case test = {.rig = *state, .random = &random};
    unsigned wrong = 0;
    for (size_t i = 0; i < forms.count; i++) {
        const char *name = base_name(&forms.items[i]);
        bool estimates_doubles = strstr(name, "14pd") || strstr(name, "14sd");
        bool masks_bytes = strcmp(name, "movdqu8") == 0 || strcmp(name, "movdqu16") == 0;
        if (!starts_with_any(name, STEMS, COUNT_OF(STEMS)) || estimates_doubles || masks_bytes)
            continue;
        Tally tally = {0};
        for (int draw = 0; draw < 100 && (tally.runs < 3 || tally.formulas == 0); draw++)
            check(&test, &forms.items[i], STYLE_PLAIN, &tally);
        if (tally.opaque > 0 || tally.formulas == 0)
            encoding_complain(&test.sample.encoding, "has no formula");
        wrong += tally.wrong || tally.opaque > 0 || tally.formulas == 0;
    }
    assert_int_equal(wrong, 0);
}

static void test_moves_of_bytes_are_exact(void **state) {
    static const char *const STEMS[] = {
        "movzx",   "movsx",       "movbe",       "pmovzx", "pmovsxb", "pmovsxw", "punpck",
        "pshufhw", "pshuflw",     "pinsr",       "pextr",  "palignr", "pslldq",  "psrldq",
        "pblendw", "pbroadcastb", "pbroadcastw", "pmovwb", "pmovdb",  "pmovdw",  "movdqu8"};
    Random random = random_start(8);
    Case test = {.rig = *state, .random = &random};
    unsigned wrong = 0;
    for (size_t i = 0; i < forms.count; i++) {
        const char *name = base_name(&forms.items[i]);
        if (!starts_with_any(name, STEMS, COUNT_OF(STEMS)) || strcmp(name, "movsxd") == 0)
            continue;
        Tally tally = {0};
        for (int draw = 0; draw < 100 && (tally.runs < 3 || tally.formulas == 0); draw++)
            check(&test, &forms.items[i], STYLE_PLAIN, &tally);
        if (tally.opaque > 0 || tally.formulas == 0)
            encoding_complain(&test.sample.encoding, "loses a byte");
        wrong += tally.wrong || tally.opaque > 0 || tally.formulas == 0;
    }
    assert_int_equal(wrong, 0);
}

static Word operand_word(const Case *test, int operand, int lane) {
    const ZydisDecodedOperand *given = &test->sample.encoding.decoded.operands[operand];
    if (given->type == ZYDIS_OPERAND_TYPE_REGISTER)
        return test->words[state_lane(decode_vector_number(given->reg.value), lane)];
    memory_name_word(&test->rig->machine->memory, test->sample.address + 4 * (uint64_t)lane);
    return memory_load_word(&test->rig->machine->memory, test->sample.address + 4 * (uint64_t)lane,
                            0);
}

static uint64_t summary_by_algebra(const Case *test, int lane) {
    Formula *formula = formula_of(test);
    const Decoded *decoded = &test->sample.encoding.decoded;
    const char *name = decode_base_name(decoded);
    int count = decoded->info.operand_count_visible;
    bool is_fused = name[0] == 'f';
    Word a = operand_word(test, is_fused ? name[5] - '1' : count - 2, lane);
    Word b = operand_word(test, is_fused ? name[6] - '1' : count - 1, lane);
    formula->lane = (uint8_t)lane;
    Word result = name[0] == 'a' ? word_add(formula, &a, &b) : word_multiply(formula, &a, &b);
    if (is_fused) {
        Word addend = operand_word(test, name[7] - '1', lane);
        result.bits = bits_of_float(float_of_bits(a.bits) * float_of_bits(b.bits));
        result = word_add(formula, &addend, &result);
    }
    return word_fingerprint(formula, &result);
}

static bool summaries_agree(Case *test) {
    const Decoded *decoded = &test->sample.encoding.decoded;
    const char *name = decode_base_name(decoded);
    int lanes = strstr(name, "ss") ? 1 : decoded->operands[0].size / 32;
    uint64_t expected[VECTOR_LANES];
    size_t mark = formula_of(test)->nodes.count;
    // Taking a product back makes its weight unknown, so only the second pass starts as ours will.
    for (int pass = 0; pass < 2; pass++) {
        for (int lane = 0; lane < lanes; lane++)
            expected[lane] = summary_by_algebra(test, lane);
        formula_truncate(formula_of(test), mark);
    }
    assert_true(rig_interpret(test->rig));
    const Vector *result =
        &test->rig->machine->cpu.vectors[decode_vector_number(decoded->operands[0].reg.value)];
    for (int lane = 0; lane < lanes; lane++) {
        Word word = vector_word(result, lane);
        if (word_fingerprint(formula_of(test), &word) != expected[lane]) {
            encoding_complain(&test->sample.encoding, "lane %d has another summary", lane);
            return false;
        }
    }
    return true;
}

static void test_fast_sums_match_the_algebra(void **state) {
    static const char *const NAMES[] = {"addps",      "addss",      "mulps",      "mulss",
                                        "fmadd132ps", "fmadd132ss", "fmadd213ps", "fmadd213ss",
                                        "fmadd231ps", "fmadd231ss"};
    Random random = random_start(5);
    Case test = {.rig = *state, .random = &random};
    unsigned compared = 0;
    for (size_t i = 0; i < forms.count; i++) {
        for (int draw = 0; draw < 300 && !forms.items[i].is_evex &&
                           starts_with_any(base_name(&forms.items[i]), NAMES, COUNT_OF(NAMES));
             draw++) {
            if (!prepare(&test, &forms.items[i], STYLE_VARIED) || test.sample.address % 4 != 0 ||
                address_is_dynamic(&test.rig->machine->cpu,
                                   translate_block(test.rig->machine, CODE_ADDRESS)->instructions))
                continue;
            assert_true(summaries_agree(&test));
            compared++;
        }
    }
    assert_true(compared > 1000);
}

static int set_up(void **state) {
    rig_set_up(state);
    forms = forms_find(*state);
    return 0;
}

static int tear_down(void **state) {
    list_free(&forms);
    return rig_tear_down(state);
}

int main(int argc, char **argv) {
    rig_serve_if_child(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tags_hold_for_other_data),
        cmocka_unit_test(test_bytes_hold_for_other_data),
        cmocka_unit_test(test_float_families_have_formulas),
        cmocka_unit_test(test_moves_of_bytes_are_exact),
        cmocka_unit_test(test_fast_sums_match_the_algebra),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
