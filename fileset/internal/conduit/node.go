package conduit

import "haul/fileset/internal/format"

// The keys at the top of a root.
const (
	keyIndex       = "blueprint_index"
	keyFilePattern = "file_pattern"
	keyFileCount   = "number_of_files"
	keyTreePattern = "tree_pattern"
	keyProtocol    = "protocol"
)

// shape says which children of a node are wanted. A leaf's is nil.
type shape map[string]shape

// wanted is all that is kept of a root, in any encoding.
var wanted = shape{
	keyIndex:       {"*": {"state": {"partition_pattern": nil, "partition_map": {"*": nil}}}},
	keyFilePattern: nil,
	keyFileCount:   nil,
	keyTreePattern: nil,
	keyProtocol:    {"name": nil},
}

func (s shape) of(name string) (shape, bool) {
	if child, found := s[name]; found {
		return child, true
	}
	child, found := s["*"]
	return child, found
}

// marksRoot reports whether a key at the top makes a file a root.
func marksRoot(key string) bool { return key == keyIndex || key == keyFilePattern }

// node is a wanted part of a root. A leaf of another type than strings or integers has no values.
type node struct {
	name     string
	children []*node
	texts    []string
	numbers  []int64
}

// at returns a descendant, or nil. The node may be nil too.
func (n *node) at(path ...string) *node {
	if n == nil || len(path) == 0 {
		return n
	}
	for _, child := range n.children {
		if child.name == path[0] {
			return child.at(path[1:]...)
		}
	}
	return nil
}

// text returns the node's one string, or "".
func (n *node) text() string {
	if n == nil || len(n.texts) != 1 {
		return ""
	}
	return n.texts[0]
}

func (n *node) length() int { return len(n.texts) + len(n.numbers) }

// budget bounds the memory of all the nodes of one root.
type budget struct{ spent int64 }

// The costs in bytes of memory. That of a node is set high, to bound the number of meshes and the work on each.
const (
	nodeCost   = 1024
	numberCost = 8
	textCost   = 32
)

func (b *budget) spend(bytes int64) error {
	b.spent += bytes
	if b.spent > format.MaxValue {
		return format.Unsupported("its index needs more than %d bytes", format.MaxValue)
	}
	return nil
}

func (b *budget) addChild(parent *node, name string) (*node, error) {
	child := &node{name: name}
	parent.children = append(parent.children, child)
	return child, b.spend(nodeCost + int64(len(name)))
}

func (b *budget) addText(leaf *node, value string) error {
	leaf.texts = append(leaf.texts, value)
	return b.spend(textCost + int64(len(value)))
}

func (b *budget) addNumbers(leaf *node, values ...int64) error {
	if err := b.spend(numberCost * int64(len(values))); err != nil {
		return err
	}
	if leaf.numbers == nil { // which saves a copy of a long array
		leaf.numbers = values
		return nil
	}
	leaf.numbers = append(leaf.numbers, values...)
	return nil
}
