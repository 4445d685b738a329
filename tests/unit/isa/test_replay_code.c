// The code of replays: what confines it, and what it computes when our processor runs it.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/mman.h>

#include "isa/code_memory.h"
#include "isa/replay_code.h"
#include "isa/x86/decode.h"
#include "support/list.h"

enum { ROOM = 4096, WINDOW_BYTES = 2 * ROOM };

// Every base and index, with displacements of each size.
static void a_redirected_instruction_changes_only_its_address(void **state) {
    (void)state;
    static const int32_t DISPLACEMENTS[] = {0, -128, 64, 129, INT32_MIN};
    static const uint8_t INSTRUCTIONS[][MAX_INSTRUCTION_BYTES] = {
        {0x8b, 0x44, 0x24, 0x08},                         // mov eax, [rsp+8]
        {0xf3, 0x44, 0x0f, 0x11, 0x0d, 1, 2, 3, 4},       // movss [rip+...], xmm9
        {0x66, 0x41, 0x0f, 0x3a, 0x21, 0x04, 0x80, 0x30}, // insertps xmm0, [r8+4*rax], 0x30
        {0xc4, 0x42, 0x7d, 0x18, 0x65, 0x00},             // vbroadcastss ymm12, [r13]
        {0x49, 0xc7, 0x40, 0x10, 9, 8, 7, 6},             // mov qword [r8+16], ...
        {0x62, 0xe2, 0x65, 0xd9, 0xb8, 0x48,
         0x01}, // vfmadd231ps zmm17{k1}{z}, zmm3, [rax+4]{1to16}
    };
    for (size_t turn = 0; turn < 17 * 17 * COUNT_OF(DISPLACEMENTS) * COUNT_OF(INSTRUCTIONS);
         turn++) {
        uint8_t base = turn % 17 == 16 ? UNUSED_REGISTER : turn % 17;
        uint8_t index = turn / 17 % 17 == 16 ? UNUSED_REGISTER : turn / 17 % 17;
        Location window = {IN_WINDOW, .base = base, index, index == UNUSED_REGISTER ? 0 : turn % 4,
                           DISPLACEMENTS[turn / 289 % COUNT_OF(DISPLACEMENTS)]};
        if (base == STACK_POINTER || index == STACK_POINTER)
            continue;
        Effect before;
        Effect after;
        Decoded decoded;
        uint8_t bytes[ROOM];
        Code code = {.bytes = bytes};
        assert_true(effect_decode(INSTRUCTIONS[turn / 289 / COUNT_OF(DISPLACEMENTS)],
                                  MAX_INSTRUCTION_BYTES, 0, &before));
        emit_original(&code, &before, &window);
        assert_false(code.has_failed);
        assert_true(decode_instruction(bytes, code.length, 0, &decoded));
        effect_of_decoded(&decoded, bytes, &after);
        // These two keep a replay inside its window.
        assert_int_equal(decoded.info.address_width, 32);
        assert_int_equal(after.addressing.segment, 2);
        assert_int_equal(after.length, code.length);
        assert_int_equal(after.addressing.base, base);
        assert_int_equal(after.addressing.index, index);
        assert_int_equal(after.addressing.shift, window.shift);
        assert_int_equal((int32_t)after.addressing.displacement, window.displacement);
        assert_string_equal(after.name, before.name);
        assert_int_equal(after.immediate, before.immediate);
        assert_int_equal(after.broadcasts << 1 | after.zeroes,
                         before.broadcasts << 1 | before.zeroes);
        assert_int_equal(after.mask.number, before.mask.number);
        for (int i = 0; i < before.operand_count; i++) {
            assert_int_equal(after.operands[i].size, before.operands[i].size);
            assert_int_equal(after.operands[i].number, before.operands[i].number);
        }
    }
}

typedef struct {
    Context *context;
    uint32_t *window;
    CodeMemory memory;
    int vector_bytes, registers;
} Bench;

static int set_up(void **state) {
    static Bench bench;
    bool is_extended = __builtin_cpu_supports("avx512vl");
    bench = (Bench){
        context_new(),
        mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        .vector_bytes = is_extended ? 64 : 32, is_extended ? 32 : 16};
    *state = &bench;
    return !bench.context || bench.window == MAP_FAILED ||
           !code_memory_open(&bench.memory, 0, ROOM) || !context_select_window(bench.window);
}

static int tear_down(void **state) {
    Bench *bench = *state;
    context_free(bench->context);
    code_memory_close(&bench->memory);
    return munmap(bench->window, WINDOW_BYTES);
}

static uint32_t first_key(int row, int lane) {
    return 0x01000000 + (uint32_t)(row * 7919 + lane * 104729) % 1000003;
}

// The window's first words count as one more row.
static void run(Bench *bench, Code *code) {
    if (!context_is_supported())
        skip();
    for (int lane = 0; lane < REGISTER_LANES; lane++) {
        for (int row = 0; row < LANE_REGISTERS; row++)
            bench->context->vectors[row][lane] = first_key(row, lane);
        bench->window[lane] = first_key(LANE_REGISTERS, lane);
    }
    emit_exit(code, 7);
    assert_false(code->has_failed);
    assert_true(code_memory_write(&bench->memory, 0, code->bytes, code->length));
    bench->context->resume = (uintptr_t)bench->memory.code;
    context_run(bench->context, bench->vector_bytes);
    assert_int_equal(bench->context->exit, 7);
}

static uint32_t key_at(Location source, int lane) {
    return first_key(source.where == IN_WINDOW ? LANE_REGISTERS : source.number,
                     source.is_single ? 0 : lane);
}

static void check_plan(Bench *bench, Arithmetic arithmetic, bool takes_maximum, uint32_t used) {
    const Location *sources = arithmetic.sources;
    Plan plan = {sources[0],
                 2,
                 {{takes_maximum ? PLAN_MAX : PLAN_MULTIPLY, sources[1]},
                  {takes_maximum ? PLAN_MAX : PLAN_ADD, sources[2]}}};
    uint8_t bytes[ROOM];
    Code code = {.bytes = bytes};
    emit_plan(&code, &arithmetic, plan, used, bench->vector_bytes);
    run(bench, &code);
    for (int row = 0; row < bench->registers; row++) {
        for (int lane = 0; (used >> row & 1) && lane < bench->vector_bytes / 4; lane++) {
            uint32_t a = key_at(sources[0], lane);
            uint32_t b = key_at(sources[1], lane);
            uint32_t c = key_at(sources[2], lane);
            uint32_t expected = row != arithmetic.result ? first_key(row, lane)
                                : lane >= arithmetic.lanes
                                    ? (lane < 4 ? first_key(arithmetic.kept, lane) : 0)
                                : !takes_maximum ? a * b + c
                                : a > b && a > c ? a
                                : b > c          ? b
                                                 : c;
            assert_int_equal(bench->context->vectors[row][lane], expected);
        }
    }
}

// Each width, each place for the result and for memory among the sources, with and without a
// register to spare.
static void a_plan_changes_only_its_result(void **state) {
    Bench *bench = *state;
    static const int LANES[] = {1, 4, 8, 16};
    int last = bench->registers - 1;
    for (int turn = 0; turn < 4 * 4 * 4 * 2 * 2 * 2 * 2; turn++) {
        int registers[] = {0, last, 3, 5};
        Arithmetic arithmetic = {.lanes = LANES[turn % 4],
                                 .kept = turn >> 6 & 1 ? 0 : 9,
                                 .source_count = 3,
                                 {in_register(0), in_register(last), in_register(3)},
                                 .number = (size_t)turn,
                                 .result = registers[turn >> 2 & 3]};
        if ((turn >> 4 & 3) < 3)
            arithmetic.sources[turn >> 4 & 3] =
                (Location){IN_WINDOW, .base = UNUSED_REGISTER, UNUSED_REGISTER,
                           .is_single = arithmetic.lanes == 1 || (turn >> 7 & 1)};
        if (4 * arithmetic.lanes <= bench->vector_bytes)
            check_plan(bench, arithmetic, turn >> 8 & 1, turn >> 9 ? UINT32_MAX : ~(1U << 12));
    }
}

static void a_plan_without_avx512_does_the_same(void **state) {
    Bench narrow = *(Bench *)*state;
    narrow.vector_bytes = 32;
    narrow.registers = 16;
    a_plan_changes_only_its_result(&(void *){&narrow});
}

// Under a mask, and into the row of a mask register, whose other lanes must become zero.
static void a_marker_reaches_only_the_lanes_that_are_enabled(void **state) {
    enum { MARKER = 0x7a0b0c0d, ENABLED = 0x5a35, MASK_ROW = VECTOR_REGISTERS + 2 };
    Bench *bench = *state;
    for (int turn = 0; bench->vector_bytes == 64 && turn < 3 * 3; turn++) {
        Arithmetic arithmetic = {DOES_OTHER,
                                 .lanes = (int[]){1, 8, 16}[turn % 3],
                                 .kept = 20,
                                 .source_count = 2,
                                 {in_register(20), in_register(0)}};
        int target = turn / 3 == 2 ? MASK_ROW : 20;
        bool zeroes = turn / 3 > 0;
        uint8_t bytes[ROOM];
        Code code = {.bytes = bytes};
        emit_marker(&code, &arithmetic, target == 20 ? in_register(20) : CONTEXT(vectors[MASK_ROW]),
                    3, zeroes);
        bench->context->masks[3] = ENABLED;
        bench->context->counters[OTHER_CLOCK] = (uint64_t)MARKER << 8;
        run(bench, &code);
        for (int i = 0; i < LANE_REGISTERS * REGISTER_LANES; i++) {
            int row = i / REGISTER_LANES;
            int lane = i % REGISTER_LANES;
            bool stays =
                row != target || (lane < arithmetic.lanes ? !zeroes : lane < 4 && row == 20);
            bool is_marked = row == target && lane < arithmetic.lanes && (ENABLED >> lane & 1);
            assert_int_equal(bench->context->vectors[row][lane], is_marked ? MARKER
                                                                 : stays   ? first_key(row, lane)
                                                                           : 0);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_redirected_instruction_changes_only_its_address),
        cmocka_unit_test(a_plan_changes_only_its_result),
        cmocka_unit_test(a_plan_without_avx512_does_the_same),
        cmocka_unit_test(a_marker_reaches_only_the_lanes_that_are_enabled)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
