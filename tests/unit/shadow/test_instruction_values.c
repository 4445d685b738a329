// Every interpreted instruction must leave the same bits as the real processor does.
#include <inttypes.h>

#include "sample.h"

enum { DRAWS_OF_FORM = 16, MIN_MNEMONICS = 600 };

typedef enum { UNTAGGED, UNWRITTEN_PAGES, SOME_DYNAMIC, ALL_DYNAMIC, TAGGING_COUNT } Tagging;

static Forms forms;

static void import(Rig *rig, const Sample *sample, Tagging tagging, Random *random) {
    const State *state = &sample->state;
    if (tagging == UNWRITTEN_PAGES)
        rig_import_unwritten(rig, state);
    else
        rig_import(rig, state);
    for (int i = 0; tagging >= SOME_DYNAMIC && i < STATE_WORDS; i++) {
        Word word = word_of(state_bits(state, i), FIRST_ELEMENT + (Tag)i);
        if (sample_may_tag(sample, i) && (tagging == ALL_DYNAMIC || one_in(random, 3)))
            rig_set_word(rig, state, i, &word);
    }
    Formula *formula = &rig->machine->formula;
    for (int i = 0; tagging == ALL_DYNAMIC && sample->is_extended && i < MASK_COUNT; i++) {
        Mask *mask = &rig->machine->cpu.masks[i];
        Tag test = algebra_apply(formula, EXPR_LESS, FIRST_ELEMENT + (Tag)i, TAG_ZERO);
        int lane = (int)random_below(random, one_in(random, 2) ? 4 : MASK_LANES);
        Word word =
            word_of(mask_word(mask, lane).bits, algebra_mask(formula, (Condition){test, false}));
        mask_set_word(mask, lane, &word);
    }
}

static bool states_agree(const Sample *sample, const State *ours, const State *real, uint32_t flags,
                         Tagging tagging) {
    const Encoding *encoding = &sample->encoding;
    char name[32];
    for (int i = 0; i < STATE_WORDS; i++) {
        if (state_bits(ours, i) == state_bits(real, i))
            continue;
        encoding_complain(encoding, "%s is %08x, not %08x; it was %08x (tagging %d)",
                          state_word_name(i, name), state_bits(ours, i), state_bits(real, i),
                          state_bits(&sample->state, i), tagging);
        return false;
    }
    const Registers *a = &ours->registers;
    const Registers *b = &real->registers;
    for (int i = 0; i < MASK_COUNT; i++) {
        if (a->mask[i] == b->mask[i])
            continue;
        encoding_complain(encoding, "k%d is %" PRIx64 ", not %" PRIx64 " (tagging %d)", i,
                          a->mask[i], b->mask[i], tagging);
        return false;
    }
    if (a->rip == b->rip && ((a->flags ^ b->flags) & (flags | FLAG_DIRECTION)) == 0)
        return true;
    encoding_complain(encoding,
                      "rip and flags are %" PRIx64 " %" PRIx64 ", not %" PRIx64 " %" PRIx64
                      " (tagging %d)",
                      a->rip, a->flags, b->rip, b->flags, tagging);
    return false;
}

static bool is_canonical(uint64_t address) {
    return (address + (1ULL << 47)) >> 48 == 0;
}

// Strings that go backwards or overlap, what would need a stub that changes its own stack, and what
// only a mask keeps from unmapped memory.
static bool may_be_abandoned(const Sample *sample) {
    const Decoded *decoded = &sample->encoding.decoded;
    if (decoded->info.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX && decoded->info.raw.evex.aaa &&
        sample->state.window_address != MIDDLE_WINDOW)
        return true;
    if (decoded->info.meta.category == ZYDIS_CATEGORY_SCATTER && sample->address % 4 != 0)
        return true;
    for (int i = 0; i < decoded->info.operand_count_visible; i++)
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_REGISTER &&
            decode_general_number(decoded->operands[i].reg.value) == RSP)
            return true;
    return decoded->info.meta.category == ZYDIS_CATEGORY_STRINGOP;
}

typedef struct {
    unsigned compared, faulted, wrong;
} Tally;

// Runs the sample once for real, and once in the interpreter with each tagging.
static void compare(Rig *rig, const Sample *sample, Random *random, Tally *tally) {
    const Encoding *encoding = &sample->encoding;
    rig_load_code(rig, encoding->bytes, encoding->decoded.info.length);
    if (!rig_interprets(rig))
        return;
    State real = sample->state;
    bool faults = !rig_step(rig, &real);
    if (faults && sample_is_misaligned(sample) && sample->state.window_address == MIDDLE_WINDOW)
        return;
    for (Tagging tagging = 0; tagging < TAGGING_COUNT; tagging++) {
        if (tagging == UNWRITTEN_PAGES && !one_in(random, 8))
            continue;
        State ours = sample->state;
        import(rig, sample, tagging, random);
        bool finished = rig_interpret(rig);
        rig_export(rig, &ours);
        // The fault of a jump to nowhere comes one instruction later in the interpreter.
        if (finished && faults &&
            (!is_canonical(ours.registers.rip) || sample_is_misaligned(sample)))
            continue;
        if (finished == faults && (finished || !may_be_abandoned(sample))) {
            encoding_complain(encoding, "%s (tagging %d)",
                              finished ? "should have faulted" : "was abandoned", tagging);
            tally->wrong++;
            return;
        }
        bool is_right =
            finished ? !faults &&
                           states_agree(sample, &ours, &real, sample_defined_flags(sample), tagging)
                     : states_agree(sample, &ours, &sample->state, STATUS_FLAGS, tagging);
        tally->compared += finished;
        tally->faulted += faults;
        tally->wrong += !is_right;
        if (!is_right)
            return;
    }
}

static bool is_interpreted(const char *name) {
    for (size_t i = 0; i < forms.count; i++)
        if (strcmp(ZydisMnemonicGetString(forms.items[i].mnemonic), name) == 0)
            return true;
    return false;
}

static void test_what_compilers_emit_is_interpreted(void **state) {
    (void)state;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
        print_message("this processor lacks AVX2 or FMA, so the interpreter does too\n");
        skip();
    }
    static const char *const NEEDED[] = {
        "mov",          "lea",        "add",        "adc",         "imul",        "mul",
        "idiv",         "neg",        "not",        "sar",         "shld",        "bt",
        "bswap",        "cdqe",       "cqo",        "xchg",        "xadd",        "cmpxchg",
        "popcnt",       "tzcnt",      "lzcnt",      "bzhi",        "shlx",        "movbe",
        "cmovnle",      "setnz",      "jnbe",       "call",        "ret",         "push",
        "pop",          "leave",      "endbr64",    "nop",         "prefetcht0",  "prefetchw",
        "movsb",        "stosq",      "movaps",     "movss",       "mulps",       "addss",
        "maxps",        "ucomiss",    "shufps",     "blendvps",    "roundps",     "cvtsi2ss",
        "cvttps2dq",    "pmovmskb",   "pcmpistri",  "ptest",       "vfmadd231ps", "vfnmadd213ss",
        "vbroadcastss", "vpermps",    "vperm2f128", "vinsertf128", "vcmpps",      "vrcpps",
        "vmaskmovps",   "vgatherdps", "vcvtph2ps",  "vzeroupper",
    };
    for (size_t i = 0; i < COUNT_OF(NEEDED); i++)
        if (!is_interpreted(NEEDED[i]))
            fail_msg("%s is left to the real process", NEEDED[i]);
    bool seen[ZYDIS_MNEMONIC_MAX_VALUE + 1] = {0};
    int count = 0;
    for (size_t i = 0; i < forms.count; i++) {
        count += !seen[forms.items[i].mnemonic];
        seen[forms.items[i].mnemonic] = true;
    }
    print_message("%d mnemonics in %zu forms\n", count, forms.count);
    assert_true(count >= MIN_MNEMONICS);
}

static void test_every_form_matches_the_processor(void **state) {
    Random random = random_start(1);
    Tally total = {0};
    for (size_t i = 0; i < forms.count; i++) {
        Sample sample;
        Tally tally = {0};
        for (int draw = 0; draw < 50 * DRAWS_OF_FORM && !tally.wrong &&
                           tally.compared < 3 * form_draws(&forms.items[i], DRAWS_OF_FORM);
             draw++) {
            sample_draw(&sample, &forms.items[i], &random);
            sample_aim(&sample, sample_random_address(&random), &random);
            compare(*state, &sample, &random, &tally);
        }
        if (tally.compared == 0 && !tally.wrong)
            encoding_complain(&sample.encoding, "never ran to its end");
        total.compared += tally.compared;
        total.faulted += tally.faulted;
        total.wrong += tally.wrong || tally.compared == 0;
    }
    print_message("%u runs compared, %u faults abandoned\n", total.compared, total.faulted);
    assert_int_equal(total.wrong, 0);
    assert_true(total.faulted > 0); // the divisions
}

static void test_unmapped_operands_change_nothing(void **state) {
    Random random = random_start(2);
    Tally tally = {0};
    for (size_t i = 0; i < forms.count; i++) {
        for (int at_end = 0; at_end < 2; at_end++) {
            Sample sample;
            sample_draw(&sample, &forms.items[i], &random);
            const ZydisDecodedOperand *operand = encoding_memory_operand(&sample.encoding);
            unsigned size = operand && operand->size > 8 ? operand->size / 8 : 8;
            unsigned before_edge =
                one_in(&random, 2) ? size / 2 : 1 + random_below(&random, size - 1);
            sample.state.window_address = at_end ? DATA_END - WINDOW_BYTES : DATA_ADDRESS;
            sample_aim(&sample, (at_end ? DATA_END : DATA_ADDRESS) - before_edge, &random);
            if (memchr(sample.steers, true, sizeof sample.steers))
                compare(*state, &sample, &random, &tally);
        }
    }
    print_message("%u faults abandoned\n", tally.faulted);
    assert_int_equal(tally.wrong, 0);
    assert_true(tally.faulted > forms.count);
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
        cmocka_unit_test(test_what_compilers_emit_is_interpreted),
        cmocka_unit_test(test_every_form_matches_the_processor),
        cmocka_unit_test(test_unmapped_operands_change_nothing),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
