#include "rig.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shadow/core/access.h"
#include "shadow/core/scheduler.h"

enum { READY_CALL = SYS_getpgid, USES_OF_MACHINE = 2000, RETURN_ADDRESS = CODE_ADDRESS + 64 };

static char CHILD_OPTION[] = "--child";

bool rig_has_extended_state(void) {
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
}

uint32_t *state_word(State *state, int number) {
    if (number < FIRST_VECTOR_WORD)
        return (uint32_t *)state->registers.general + number;
    if (number >= FIRST_WINDOW_WORD)
        return &state->window[number - FIRST_WINDOW_WORD];
    number -= FIRST_VECTOR_WORD;
    return &state->registers.vector[number / VECTOR_LANES][number % VECTOR_LANES];
}

uint32_t state_bits(const State *state, int number) {
    return *state_word((State *)state, number);
}

const char *state_word_name(int number, char name[32]) {
    int lane = number - FIRST_VECTOR_WORD;
    if (number < FIRST_VECTOR_WORD)
        snprintf(name, 32, "%s[%d]",
                 ZydisRegisterGetString(ZydisRegisterEncode(ZYDIS_REGCLASS_GPR64, number / 2)),
                 number % 2);
    else if (number < FIRST_WINDOW_WORD)
        snprintf(name, 32, "zmm%d[%d]", lane / VECTOR_LANES % VECTOR_REGISTERS,
                 lane % VECTOR_LANES + lane / VECTOR_LANES / VECTOR_REGISTERS * VECTOR_LANES);
    else
        snprintf(name, 32, "window[%d]", number - FIRST_WINDOW_WORD);
    return name;
}

// A step that faults ends on the first instruction of this, which therefore never runs.
static void on_fault(int signal) {
    _exit(signal);
}

static bool map_area(uintptr_t address, size_t size, int protection) {
    void *wanted = (void *)address; // NOLINT(performance-no-int-to-ptr)
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    return mmap(wanted, size, protection, flags, -1, 0) == wanted;
}

void rig_serve_if_child(int argc, char **argv) {
    if (argc != 2 || strcmp(argv[1], CHILD_OPTION) != 0)
        return;
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_NODEFER};
    for (size_t i = 0; i < COUNT_OF(FAULTS); i++)
        sigaction(FAULTS[i], &action, NULL);
    if (map_area(CODE_ADDRESS, PAGE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC) &&
        map_area(DATA_ADDRESS, DATA_END - DATA_ADDRESS, PROT_READ | PROT_WRITE))
        syscall(READY_CALL, on_fault);
    _exit(1);
}

static void require(bool ok, const Error *error) {
    if (ok)
        return;
    print_error("%s\n", error->message);
    abort();
}

static void renew_machine(Rig *rig) {
    Error error = {0};
    machine_free(rig->machine);
    rig->machine = machine_new(rig->target, rig->child, &rig->modules, &error);
    require(rig->machine, &error);
    rig->machine_uses = 0;
}

int rig_set_up(void **state) {
    static char SELF[] = "/proc/self/exe";
    Rig *rig = *state = calloc(1, sizeof *rig);
    Error error = {0};
    Program program = {SELF, (char *[]){SELF, CHILD_OPTION, NULL}, {.timeout_seconds = 3600}, NULL};
    require(rig || error_no_memory(&error), &error);
    rig->target = target_start(&program, &(Feed){.standard_input = -1}, &error);
    require(rig->target, &error);
    Stop stop;
    do
        require(target_run(rig->target, &stop, &error) &&
                    (stop.kind != STOP_EXITED ||
                     error_set(&error, ERROR_PROGRAM, "the child cannot map its areas")),
                &error);
    while (stop.syscall.number != READY_CALL);
    rig->child = stop.thread;
    rig->fault_handler = stop.syscall.arguments[0];
    require(target_get_registers(rig->child, &rig->parked, &error), &error);
    renew_machine(rig);
    return 0;
}

int rig_tear_down(void **state) {
    Rig *rig = *state;
    machine_free(rig->machine);
    target_free(rig->target);
    list_free(&rig->modules);
    free(rig);
    return 0;
}

uint64_t rig_child_address(const Rig *rig, void (*function)(void)) {
    return rig->fault_handler + ((uintptr_t)function - (uintptr_t)on_fault);
}

void rig_load_code(Rig *rig, const uint8_t *bytes, size_t length) {
    // Constants and stubs are never freed.
    if (++rig->machine_uses == USES_OF_MACHINE)
        renew_machine(rig);
    uint8_t code[ZYDIS_MAX_INSTRUCTION_LENGTH + 2];
    memcpy(code, bytes, length);
    memcpy(code + length, (uint8_t[]){0x0f, 0x0b}, 2); // ud2 ends the block
    assert_true(target_write(rig->child, CODE_ADDRESS, code, length + 2));
    translate_free(rig->machine);
    machine_begin_region(rig->machine);
    for (size_t i = 0; i < length + 2; i++)
        memory_store_part(&rig->machine->memory, CODE_ADDRESS + i, &(Word){{.bits = code[i]}}, 1,
                          0);
}

static void import_registers(Machine *machine, const Registers *registers) {
    machine->cpu = (Cpu){0};
    process_import(machine, &machine->cpu, registers);
    machine->requests = 0;
}

void rig_import(Rig *rig, const State *state) {
    import_registers(rig->machine, &state->registers);
    for (int i = FIRST_WINDOW_WORD; i < STATE_WORDS; i++) {
        Word word = word_concrete(state_bits(state, i));
        rig_set_word(rig, state, i, &word);
    }
}

void rig_import_unwritten(Rig *rig, const State *state) {
    import_registers(rig->machine, &state->registers);
    assert_true(target_write(rig->child, state->window_address, state->window, WINDOW_BYTES));
    memory_forget(&rig->machine->memory, DATA_ADDRESS, DATA_END - DATA_ADDRESS);
}

void rig_export(Rig *rig, State *state) {
    cpu_export(&rig->machine->cpu, &state->registers);
    for (int i = FIRST_WINDOW_WORD; i < STATE_WORDS; i++)
        *state_word(state, i) = rig_word(rig, state, i).bits;
}

static uint64_t address_of_word(const State *state, int number) {
    return state->window_address + 4 * (uint64_t)(number - FIRST_WINDOW_WORD);
}

Word rig_word(Rig *rig, const State *state, int number) {
    const Cpu *cpu = &rig->machine->cpu;
    if (number < FIRST_VECTOR_WORD)
        return cpu_general_word(cpu, number / 2, number % 2);
    if (number >= FIRST_WINDOW_WORD)
        return memory_load_word(&rig->machine->memory, address_of_word(state, number), 0);
    if (number >= FIRST_EXTENDED_WORD && !cpu->is_extended)
        return word_concrete(0);
    number -= FIRST_VECTOR_WORD;
    return vector_word(&cpu->vectors[slot_of_piece(number / VECTOR_LANES)], number % VECTOR_LANES);
}

void rig_set_word(Rig *rig, const State *state, int number, const Word *word) {
    Machine *machine = rig->machine;
    int lane = number - FIRST_VECTOR_WORD;
    if (number < FIRST_VECTOR_WORD) {
        ((uint32_t *)machine->cpu.general)[number] = word->bits;
        ((Tag *)machine->cpu.general_tags)[number] =
            word->count ? word_settle(&machine->formula, word) : word->tag;
    } else if (number < FIRST_WINDOW_WORD) {
        vector_set_word(&machine->cpu.vectors[slot_of_piece(lane / VECTOR_LANES)],
                        lane % VECTOR_LANES, word);
    } else {
        memory_store_word(&machine->memory, address_of_word(state, number), word, 0);
    }
}

bool rig_interprets(Rig *rig) {
    Instruction *instruction = translate_block(rig->machine, CODE_ADDRESS)->instructions;
    const Instruction *ud2 =
        translate_block(rig->machine, CODE_ADDRESS + instruction->length)->instructions;
    Handler *run = instruction->run_unextended ? instruction->run_unextended : instruction->run;
    return run != ud2->run && instruction_effect(instruction).control != CONTROL_SYSCALL;
}

bool rig_interpret(Rig *rig) {
    Machine *machine = rig->machine;
    jmp_buf fault;
    machine->memory.fault = &fault;
    volatile bool finished = false;
    if (setjmp(fault) == 0) {
        machine->current = translate_block(machine, CODE_ADDRESS)->instructions;
        machine->cpu.rip = CODE_ADDRESS + machine->current->length;
        machine->current->run(machine, machine->current);
        finished = true;
    }
    if (!finished)
        machine->cpu.rip = CODE_ADDRESS;
    machine->memory.fault = NULL;
    assert_false(machine->formula.exhausted);
    return finished;
}

static void send_state(Rig *rig, const State *state) {
    Error error = {0};
    assert_true(target_write(rig->child, state->window_address, state->window, WINDOW_BYTES));
    require(target_set_registers(rig->child, &state->registers, &error), &error);
}

static void fetch_state(Rig *rig, State *state) {
    Error error = {0};
    require(target_get_registers(rig->child, &state->registers, &error), &error);
    assert_true(target_read(rig->child, state->window_address, state->window, WINDOW_BYTES));
}

bool rig_step(Rig *rig, State *state) {
    Error error = {0};
    Stop stop;
    send_state(rig, state);
    // A repeated string instruction stops after each round.
    for (int round = 0; round < WINDOW_BYTES && state->registers.rip == CODE_ADDRESS; round++) {
        require(target_step(rig->child, false, &stop, &error), &error);
        assert_int_equal(stop.kind, STOP_STEPPED);
        fetch_state(rig, state);
    }
    return state->registers.rip != rig->fault_handler;
}

State rig_calling_state(const Rig *rig, void (*function)(void)) {
    State state = {rig->parked, MIDDLE_WINDOW, {0}};
    state.registers.rip = rig_child_address(rig, function);
    state.registers.general[RSP] = (rig->parked.general[RSP] - PAGE_BYTES) / 16 * 16 - 8;
    state.registers.general[RDI] = MIDDLE_WINDOW;
    return state;
}

void rig_interpret_call(Rig *rig) {
    Machine *machine = rig->machine;
    store_integer_slowly(machine, machine->cpu.general[RSP], 8, RETURN_ADDRESS, 0);
    machine->scheduler->threads.items[0].block = NULL;
    Error error = {0};
    Pause pause = {0};
    while (pause.address != RETURN_ADDRESS)
        require(machine_run(machine, &pause, &error), &error);
}

void rig_call(Rig *rig, State *state) {
    Error error = {0};
    Stop stop;
    assert_true(
        target_write(rig->child, state->registers.general[RSP], &(uint64_t){RETURN_ADDRESS}, 8));
    send_state(rig, state);
    require(target_run_to(rig->child, RETURN_ADDRESS, 1, &stop, &error), &error);
    assert_int_equal(stop.kind, STOP_BREAKPOINT);
    fetch_state(rig, state);
}
