INT64_MIN: int
int32_t = int
int64_t = int
uint8_t = int
uint32_t = int
uint64_t = int
