// How the operands of a tiled GEMM reach threadgroup memory, a panel at a time.
//
// An operand has a side, which is the result's rows or columns, and the depth that is summed over.
// Its memory runs along the depth or across it.

// How the threads of a `Tile` share out a panel, which is lines of 16-byte chunks. Each thread
// takes the same chunk of kCount lines.
template <typename Tile, int kSideLength, bool kAlongDepth>
struct Panel {
  typedef typename Tile::Stored Stored;
  enum { kSide = kSideLength, kAlong = kAlongDepth, kWidth = 16 / sizeof(typename Tile::Stored) };
  enum { kLines = kAlongDepth ? kSideLength : int(Tile::kDepth) };
  enum { kChunks = (kAlongDepth ? int(Tile::kDepth) : kSideLength) / kWidth };
  enum { kPass = int(Tile::kTeam) / kChunks, kCount = (int(kLines) + kPass - 1) / kPass };

  static int line(uint member, int i) { return int(member / uint(kChunks)) + i * kPass; }
  static int chunk(uint member) { return int(member % uint(kChunks)); }
  static bool has(uint member, int i) {
    return int(kLines) % kPass == 0 || line(member, i) < kLines;
  }
};

// What a position on the side, or in the depth, adds to an element's address and coordinates.
struct Term {
  long offset;
  int at[3];
};

// A source has `first`, gives the `side` and `depth` terms, and says if it `holds` their sum. All
// other elements are zeros. This one is a matrix, whose rows may be `listed` as in `groups.metal`.
template <typename T, bool kAlong>
struct DenseSource {
  device const T* first;
  device const long* listed;
  long step;
  int sides, depths;
  bool is_listed;

  Term side(int i) const {
    const long offset = !kAlong ? long(i) : is_listed && i < sides ? listed[2 * i] : i * step;
    return Term{offset, {i, 0, 0}};
  }
  Term depth(int k) const { return Term{kAlong ? long(k) : k * step, {k, 0, 0}}; }
  bool holds(Term i, Term k) const { return i.at[0] < sides && k.at[0] < depths; }
};

// A loader `fetch`es its thread's part of a panel into registers, and later `stage`s it. With
// kAligned, a source holds whole chunks, each at a multiple of 16 bytes.
template <typename Tile, typename Source, typename Shape, bool kAligned>
struct Loader {
  typedef typename Tile::Stored T;
  typedef Shape Form;
  enum { kParts = kAligned ? 1 : int(Shape::kWidth) };
  enum { kSides = Shape::kAlong ? int(Shape::kCount) : int(kParts) };
  Source source;
  uint member;
  Term sides[kSides];
  Bits128 whole[Shape::kCount];
  Chunk<T, Shape::kWidth> gathered[Shape::kCount];

  Loader(Source given, uint number) : source(given), member(number) {
    NUVEC_UNROLL for (int i = 0; i < kSides; i++)
      sides[i] = source.side(Shape::kAlong ? Shape::line(member, i) : place(i));
  }

  int place(int j) const { return Shape::chunk(member) * Shape::kWidth + j; }

  // Whether element j of chunk i exists, in the panel from depth k on, and where.
  bool find(device const T* thread& from, int k, int i, int j) const {
    const Term side = sides[Shape::kAlong ? i : j],
               depth = source.depth(k + (Shape::kAlong ? place(j) : Shape::line(member, i)));
    from = source.first + (side.offset + depth.offset);
    return Shape::has(member, i) && source.holds(side, depth);
  }
  bool find_next(device const T* thread& from, int k, int i) const { return find(from, k, i, 0); }

  void fetch(int k) {
    NUVEC_UNROLL for (int n = 0; n < Shape::kCount * int(kParts); n++) {
      const int i = n / kParts, j = n % kParts;
      device const T* from;
      const bool exists = find(from, k, i, j);
      if (kAligned)
        whole[i] = exists ? read(reinterpret_cast<device const Bits128*>(from)) : Bits128();
      else
        gathered[i].at[j] = exists ? read(from) : T();
    }
  }

  template <typename Layout>
  void stage(Layout, threadgroup Bits128* panel) const {
    NUVEC_UNROLL for (int i = 0; i < Shape::kCount; i++) {
      const int line = Shape::line(member, i), chunk = Shape::chunk(member);
      if (!Shape::has(member, i)) continue;
      if (kAligned)
        Layout::place_words(Shape(), panel, line, chunk, whole[i]);
      else
        Layout::place(Shape(), panel, line, chunk, gathered[i]);
    }
  }
};

// An aligned matrix keeps an address for each chunk, so that no load waits for arithmetic. Its
// panels are taken in their order. Beyond its side it repeats the first line, whose sums are unused.
template <typename Tile, typename T, bool kAlong, typename Shape>
struct Loader<Tile, DenseSource<T, kAlong>, Shape, true> {
  typedef Shape Form;
  device const T* latest[Shape::kCount];
  long stride;
  int sides, depths;
  uint member;
  Bits128 whole[Shape::kCount];

  Loader(DenseSource<T, kAlong> source, uint number)
      : stride(source.depth(Tile::kDepth).offset),
        sides(source.sides),
        depths(source.depths),
        member(number) {
    NUVEC_UNROLL for (int i = 0; i < Shape::kCount; i++)
      latest[i] = source.first + (source.side(place(kAlong, i) < sides ? place(kAlong, i) : 0).offset +
                                  source.depth(place(!kAlong, i)).offset - stride);
  }

  int place(bool of_line, int i) const {
    return of_line ? Shape::line(member, i) : Shape::chunk(member) * Shape::kWidth;
  }
  bool reaches(int k, int i) const { return Shape::has(member, i) && k + place(!kAlong, i) < depths; }

  bool find_next(device const T* thread& from, int k, int i) {
    from = latest[i] += stride;
    return reaches(k, i) && place(kAlong, i) < sides;
  }

  void fetch(int k) {
    NUVEC_UNROLL for (int i = 0; i < Shape::kCount; i++) {
      latest[i] += stride;
      whole[i] = reaches(k, i) ? read(reinterpret_cast<device const Bits128*>(latest[i])) : Bits128();
    }
  }

  template <typename Layout>
  void stage(Layout, threadgroup Bits128* panel) const {
    NUVEC_UNROLL for (int i = 0; i < Shape::kCount; i++) {
      if (Shape::has(member, i))
        Layout::place_words(Shape(), panel, Shape::line(member, i), Shape::chunk(member), whole[i]);
    }
  }
};

// A layout in threadgroup memory: values in the type that they are computed in, in padded lines.
template <typename V, int kSide, int kDepth, bool kAlong>
struct WidenedLayout {
  enum { kWidth = 16 / sizeof(V), kStep = (kAlong ? kDepth : kSide) + kWidth };
  enum { kSize = (kAlong ? kSide : kDepth) * kStep / kWidth };  // in chunks

  template <typename Shape, typename T, int N>
  static void place(Shape, threadgroup Bits128* panel, int line, int chunk, Chunk<T, N> given) {
    threadgroup V* values = reinterpret_cast<threadgroup V*>(panel);
    NUVEC_UNROLL for (int first = 0; first < N; first += kWidth) {
      Chunk<V, kWidth> wide;
      NUVEC_UNROLL for (int j = 0; j < kWidth; j++) {
        wide.at[j] = widen(given.at[first + j]);
        if (bool(Shape::kAlong) != kAlong)
          write(values + (chunk * N + first + j) * kStep + line, wide.at[j]);
      }
      threadgroup V* run = values + line * kStep + chunk * N + first;
      if (bool(Shape::kAlong) == kAlong)
        write(reinterpret_cast<threadgroup Chunk<V, kWidth>*>(run), wide);
    }
  }

  template <typename Shape>
  static void place_words(Shape, threadgroup Bits128* panel, int line, int chunk, Bits128 words) {
    Chunk<typename Shape::Stored, Shape::kWidth> given;
    NUVEC_UNROLL for (int j = 0; j < Shape::kWidth; j++)
      given.at[j] = element_of<typename Shape::Stored>(words, j);
    place(Shape(), panel, line, chunk, given);
  }
};
