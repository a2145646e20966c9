package server

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/door"
	"haul/prefork"
)

// doorDirs are the directories in the state directory that the front door writes to. Without one, a server runs without what it keeps there.
var doorDirs = []struct {
	purpose door.File
	name    string
	// loss tells the operator what a server cannot do without the directory.
	loss string
}{
	{door.JobsDir, config.JobsDir, "this server takes no detached jobs"},
	{door.DerivedTokens, derived.Dir, "this server makes no tokens for users and their jobs"},
}

// openDoorDirs adds the doorDirs to the files that the door gets.
func (s *Server) openDoorDirs(settings *config.Settings, files handover) {
	for _, d := range doorDirs {
		dir, err := openDirFor(filepath.Join(settings.StateDir, d.name), settings.Account)
		if err != nil {
			s.log.Warn(d.loss, "cause", err)
			continue
		}
		files[d.purpose] = dir
	}
}

// openDirFor makes a private directory if it is missing, and gives it to an account. A nil account is this process's own.
func openDirFor(path string, account *prefork.Account) (*os.File, error) {
	err := auth.MakeDir(path)
	if err == nil && account != nil {
		err = giveTree(path, account)
	}
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// giveTree hands a directory to an account, together with all in it that its earlier owner has made. That owner was root,
// or a door's account before the settings changed. The directory itself comes last, so that an interrupted call is repeated.
func giveTree(path string, to *prefork.Account) error {
	ownerOf := func(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }
	top, err := os.Stat(path)
	if err != nil || ownerOf(top) == to.UID {
		return err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := root.Lstat(name)
		if err != nil || ownerOf(info) != ownerOf(top) {
			return err
		}
		return root.Lchown(name, int(to.UID), int(to.GID))
	})
	if err != nil {
		return err
	}
	return os.Chown(path, int(to.UID), int(to.GID))
}
