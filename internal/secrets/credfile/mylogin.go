package credfile

import (
	"crypto/aes"
	"encoding/binary"
)

// decodeMyLogin undoes what mysql_config_editor does to an option file. The key is
// in the file's header, and each line follows as a length and AES blocks.
func decodeMyLogin(data []byte) (text []byte, err error) {
	const unused, header, lengthSize = 4, 24, 4
	if len(data) < header || binary.LittleEndian.Uint32(data) != 0 {
		return decodeText(data)
	}
	var key [aes.BlockSize]byte
	for i, b := range data[unused:header] {
		key[i%len(key)] ^= b
	}
	cipher, _ := aes.NewCipher(key[:]) // the size is right
	for data = data[header:]; len(data) >= lengthSize; {
		size := int(binary.LittleEndian.Uint32(data))
		data = data[lengthSize:]
		if size <= 0 || size > len(data) || size%aes.BlockSize != 0 {
			return text, errMalformed
		}
		line := make([]byte, size)
		for at := 0; at < size; at += aes.BlockSize {
			cipher.Decrypt(line[at:], data[at:])
		}
		padding := min(int(line[size-1]), aes.BlockSize)
		text, data = append(text, line[:size-padding]...), data[size:]
	}
	return text, nil
}
